# Generated once and cached: JPEGs of ImageNet's size, in classes that a model can learn.
count: 1024
classes: 10
impl:
  entry: bench.vision.datasets.sample:generate
  check: bench.vision.datasets.sample:check
  reads: [count, classes]
