impl:
  option: resnet50
