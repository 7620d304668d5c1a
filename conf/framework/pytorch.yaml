impl:
  entry: bench.workloads.pytorch.stepper:TorchStepper
  select_gpu: bench.workloads.pytorch.gpu:select_gpu
  packages: [torch, torchvision]
  install: pip install torch torchvision
