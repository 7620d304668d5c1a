lr: 0.001
impl:
  entry: bench.workloads.pytorch.optimizers:adam
