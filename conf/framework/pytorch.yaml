impl:
  option: pytorch
