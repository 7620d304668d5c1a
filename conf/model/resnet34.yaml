impl:
  entry: bench.workloads.models.torchvision:resnet34
  reads: []
  packages: [torchvision]
  install: pip install torchvision
