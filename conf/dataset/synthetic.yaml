# Generated once and cached, as JPEG files. dataset.format=memory holds it in RAM instead.
count: 1024
classes: 10
shape: [3, 224, 224]
impl:
  entry: bench.vision.datasets.synthetic:generate
  check: bench.vision.datasets.synthetic:check
  reads: [count, classes, shape]
