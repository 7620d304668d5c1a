impl:
  entry: bench.workload.devices:open_cpu
