impl:
  option: resnet18
