impl:
  option: pytorch-gpu
