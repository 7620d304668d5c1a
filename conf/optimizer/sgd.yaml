lr: 0.01
momentum: 0.9
impl:
  entries:
    pytorch: bench.frameworks.pytorch.optimizers:sgd
    mxnet: bench.frameworks.mxnet.stepper:sgd
    tensorflow: bench.frameworks.tensorflow.optimizers:sgd
  reads: [momentum]
