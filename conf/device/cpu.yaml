impl:
  entry: bench.workloads.devices.cpu:open_device
