# Fashion-MNIST, held in memory. Debian's dataset-fashion-mnist is used if it is installed.
shape: [1, 28, 28]
recipe: fashion-mnist
impl:
  entry: bench.vision.datasets.published:fashion_mnist
  check: bench.vision.datasets.published:check
  reads: [archive, url, shape]
