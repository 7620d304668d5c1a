impl:
  option: resnet34
