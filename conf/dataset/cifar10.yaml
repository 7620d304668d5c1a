# CIFAR-10, held in memory.
shape: [3, 32, 32]
recipe: cifar10
impl:
  entry: bench.vision.datasets.published:cifar10
  check: bench.vision.datasets.published:check
  reads: [archive, url, shape]
