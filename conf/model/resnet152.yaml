impl:
  option: resnet152
