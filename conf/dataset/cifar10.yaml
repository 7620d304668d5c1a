# CIFAR-10, held in memory.
shape: [3, 32, 32]
recipe: cifar10
impl:
  option: cifar10
