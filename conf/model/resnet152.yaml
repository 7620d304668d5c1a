impl:
  entry: bench.workloads.models.torchvision:resnet152
  reads: []
  packages: [torchvision]
  install: pip install torchvision
