impl:
  entry: bench.vision.loaders.pytorch_cpu:batches
  reads: []
  evaluates: true
  tunable: true
  packages: [torchvision]
  install: pip install torchvision
