impl:
  entry: bench.vision.loaders.dali:on_cpu
  reads: []
  evaluates: true
  tunable: true
  readers: 1
  needs_linux: true
  packages: [nvidia.dali]
  install: pip install nvidia-dali-cuda130 (bench's extra `dali`; for older drivers `dali-cuda12` or `dali-cuda11`)
