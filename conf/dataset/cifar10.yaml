# CIFAR-10, held in memory.
shape: [3, 32, 32]
recipe: cifar10
impl:
  entry: bench.data.datasets.published:cifar10
  check: bench.data.datasets.published:check
  reads: [archive, url, shape]
