# Hugging Face's datasets: mapped from Arrow, or with loader.streaming=true streamed from Parquet.
streaming: false
impl:
  option: hf-datasets
