impl:
  option: resnet101
