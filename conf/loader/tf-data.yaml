prefetch_first: false
prefetch_to_gpu: false
cache: none
impl:
  entry: bench.vision.loaders.tf_data:batches
  reads:
    - prefetch_size
    - prefetch_first
    - prefetch_to_gpu
    - parallel_calls
    - parallel_reads
    - private_threads
    - cache
  evaluates: true
  tunable: true
  packages: [tensorflow]
  install: pip install tensorflow (bench's extra `tensorflow`)
