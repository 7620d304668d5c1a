impl:
  entry: bench.workloads.models.torchvision:resnet101
  reads: []
  packages: [torchvision]
  install: pip install torchvision
