# Holds each step for step_ms, with no model and no core in use.
step_ms: 20
impl:
  entry: bench.workloads.devices.emulated:open_device
  reads: [step_ms]
