index: 0
impl:
  entry: bench.workload.devices:open_cuda
  reads: [index]
  needs_gpu: true
  without_gpu: device=cpu or device=emulated
