prefetch_first: false
prefetch_to_gpu: false
cache: none
impl:
  option: tf-data
