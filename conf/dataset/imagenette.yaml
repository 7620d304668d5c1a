# Ten of ImageNet's classes at full size, from fast.ai.
impl:
  entry: bench.vision.datasets.published:imagenette
  check: bench.vision.datasets.published:check
  reads: [archive, url]
