# One batch, kept on the device and reused: the speed with a free input pipeline.
impl:
  entry: bench.workloads.loaders.cached:batches
  reads: []
  packages: [torchvision]
  install: pip install torchvision
