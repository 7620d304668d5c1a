# A GPU if the machine has one, else the CPU. The result says which.
index: 0
impl:
  entry: bench.workloads.devices.auto:open_device
  reads: [index]
