impl:
  entry: bench.workloads.models.small_cnn:build
  check: bench.workloads.models.small_cnn:check
  reads: []
