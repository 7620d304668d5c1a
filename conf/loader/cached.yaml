# One batch, kept on the device and reused: the speed with a free input pipeline.
impl:
  entry: bench.vision.loaders.cached:batches
  reads: []
  unchecked: it reuses one batch by design, to show what a free loader would give
  packages: [torchvision]
  install: pip install torchvision
