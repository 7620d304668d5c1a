# From optimizer.lr down to 0 over the window.
impl:
  entry: bench.workload.schedules:cosine
  reads: [interval, warmup]
