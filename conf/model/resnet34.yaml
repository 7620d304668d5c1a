impl:
  entries:
    pytorch: bench.vision.models.torchvision:resnet34
    tensorflow: bench.vision.models.keras:resnet34
    mxnet: bench.vision.models.gluon:resnet34
  reads: []
