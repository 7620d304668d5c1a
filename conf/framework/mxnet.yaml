# @package _global_
# MXNet needs an old NumPy, so its trials run in an environment that is built on first use.
framework:
  impl:
    entry: bench.frameworks.mxnet.stepper:GluonStepper
    select_gpu: bench.frameworks.mxnet.stepper:select_gpu
    packages: [mxnet]
    requirements: [mxnet==1.9.1, numpy==1.23.5]

channels_last: false
