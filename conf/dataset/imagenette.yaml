# Ten of ImageNet's classes at full size, from fast.ai.
impl:
  entry: bench.data.datasets.published:imagenette
  check: bench.data.datasets.published:check
  reads: [archive, url]
