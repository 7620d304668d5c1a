impl:
  entries:
    pytorch: bench.vision.models.torchvision:resnet18
    tensorflow: bench.vision.models.keras:resnet18
    mxnet: bench.vision.models.gluon:resnet18
  reads: []
