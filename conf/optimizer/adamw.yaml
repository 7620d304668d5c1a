lr: 0.001
impl:
  entries:
    pytorch: bench.frameworks.pytorch.optimizers:adamw
    tensorflow: bench.frameworks.tensorflow.optimizers:adamw
  reads: []
