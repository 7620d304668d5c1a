lr: 0.01
momentum: 0.9
impl:
  entry: bench.workloads.pytorch.optimizers:sgd
  reads: [momentum]
