impl:
  entry: bench.workloads.loaders.pytorch_gpu:batches
  reads: []
  evaluates: true
  tunable: true
  packages: [torchvision]
  install: pip install torchvision
  needs_gpu: true
  without_gpu: loader=pytorch-cpu
