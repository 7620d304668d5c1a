impl:
  entries:
    pytorch: bench.vision.models.torchvision:resnet152
    tensorflow: bench.vision.models.keras:resnet152
    mxnet: bench.vision.models.gluon:resnet152
  reads: []
