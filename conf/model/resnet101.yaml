impl:
  entries:
    pytorch: bench.vision.models.torchvision:resnet101
    tensorflow: bench.vision.models.keras:resnet101
    mxnet: bench.vision.models.gluon:resnet101
  reads: []
