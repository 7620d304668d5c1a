# Fashion-MNIST, held in memory. Debian's dataset-fashion-mnist is used if it is installed.
shape: [1, 28, 28]
recipe: fashion-mnist
impl:
  option: fashion-mnist
