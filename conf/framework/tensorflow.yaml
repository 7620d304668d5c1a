impl:
  entry: bench.workloads.tensorflow.stepper:KerasStepper
  select_gpu: bench.workloads.tensorflow.runtime:select_gpu
  axes: NHWC
  environment:
    KERAS_BACKEND: tensorflow
  packages: [tensorflow, keras]
  install: pip install tensorflow (bench's extra `tensorflow`)
