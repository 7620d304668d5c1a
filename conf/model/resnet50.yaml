impl:
  entry: bench.workloads.models.torchvision:resnet50
  reads: []
  packages: [torchvision]
  install: pip install torchvision
