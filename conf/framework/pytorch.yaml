impl:
  entry: bench.frameworks.pytorch.stepper:TorchStepper
  select_gpu: bench.frameworks.pytorch.gpu:select_gpu
  packages: [torch, torchvision]
  install: pip install torch torchvision
