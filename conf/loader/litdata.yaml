# LitData's StreamingDataset and StreamingDataLoader, on its own chunks.
max_pre_download: 2
impl:
  option: litdata
