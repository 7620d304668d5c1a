# Generated once and cached: JPEGs of ImageNet's size, in classes that a model can learn.
count: 1024
classes: 10
impl:
  entry: bench.data.datasets.sample:generate
  check: bench.data.datasets.sample:check
  reads: [count, classes]
