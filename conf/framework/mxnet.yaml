# @package _global_
# MXNet needs an old NumPy, so its trials run in an environment that is built on first use.
framework:
  impl:
    option: mxnet

channels_last: false
