impl:
  entry: bench.workload.schedules:constant
  reads: [interval, warmup]
