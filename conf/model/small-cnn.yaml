impl:
  entries:
    pytorch: bench.vision.models.small_cnn:build
    tensorflow: bench.vision.models.keras:small_cnn
    mxnet: bench.vision.models.gluon:small_cnn
  check: bench.vision.models.small_cnn:check
  reads: [init]
