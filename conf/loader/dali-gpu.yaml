defaults:
  - dali-cpu
  - _self_

impl:
  entry: bench.workloads.loaders.dali:on_gpu
  needs_gpu: true
  without_gpu: loader=dali-cpu
