index: 0
impl:
  entry: bench.workloads.devices.cuda:open_device
  reads: [index]
  needs_gpu: true
  without_gpu: device=cpu or device=emulated
