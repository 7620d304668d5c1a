# Gluon's DataLoader, in MXNet's own environment.
impl:
  entry: bench.vision.loaders.gluon:batches
  reads: []
  evaluates: true
  packages: [mxnet]
  requirements: [mxnet==1.9.1, numpy==1.23.5]
