impl:
  entry: bench.vision.loaders.pytorch_gpu:batches
  reads: []
  evaluates: true
  tunable: true
  packages: [torchvision]
  install: pip install torchvision
  needs_gpu: true
  check_gpu: bench.vision.loaders.pytorch_gpu:check_gpu
  without_gpu: loader=pytorch-cpu
