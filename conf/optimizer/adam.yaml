lr: 0.001
impl:
  entries:
    pytorch: bench.workloads.pytorch.optimizers:adam
    tensorflow: bench.workloads.tensorflow.optimizers:adam
