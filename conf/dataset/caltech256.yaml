# Caltech-256: 30,607 JPEGs, with no validation split.
impl:
  entry: bench.vision.datasets.published:caltech256
  check: bench.vision.datasets.published:check
  reads: [archive, url]
