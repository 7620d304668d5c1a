# Generated once and cached: JPEGs of ImageNet's size, in classes that a model can learn.
count: 1024
classes: 10
seed: 0
impl:
  entry: bench.data.sample:prepare
  check: bench.data.sample:check
  reads: [count, classes, seed]
