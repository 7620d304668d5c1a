impl:
  option: pytorch-cpu
