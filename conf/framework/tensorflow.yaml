impl:
  entry: bench.frameworks.tensorflow.stepper:KerasStepper
  select_gpu: bench.frameworks.tensorflow.runtime:select_gpu
  axes: NHWC
  environment:
    KERAS_BACKEND: tensorflow
  packages: [tensorflow, keras]
  install: pip install tensorflow (bench's extra `tensorflow`)
