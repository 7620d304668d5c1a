defaults:
  - dali-cpu
  - _self_

impl:
  entry: bench.vision.loaders.dali:on_gpu
  needs_gpu: true
  check_gpu: bench.vision.loaders.dali:check_gpu
  without_gpu: loader=dali-cpu
