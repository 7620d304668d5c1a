# Caltech-256: 30,607 JPEGs, with no validation split.
impl:
  entry: bench.data.datasets.published:caltech256
  check: bench.data.datasets.published:check
  reads: [archive, url]
