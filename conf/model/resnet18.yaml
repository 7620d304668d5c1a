impl:
  entry: bench.workloads.models.torchvision:resnet18
  reads: []
  packages: [torchvision]
  install: pip install torchvision
