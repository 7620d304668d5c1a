lr: 0.001
impl:
  entries:
    pytorch: bench.frameworks.pytorch.optimizers:adam
    mxnet: bench.frameworks.mxnet.stepper:adam
    tensorflow: bench.frameworks.tensorflow.optimizers:adam
  reads: []
