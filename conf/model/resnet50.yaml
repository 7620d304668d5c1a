impl:
  entries:
    pytorch: bench.vision.models.torchvision:resnet50
    tensorflow: bench.vision.models.keras:resnet50
    mxnet: bench.vision.models.gluon:resnet50
  reads: []
