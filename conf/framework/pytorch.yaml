impl:
  entry: bench.workloads.pytorch.stepper:TorchStepper
  packages: [torch]
  install: pip install torch
