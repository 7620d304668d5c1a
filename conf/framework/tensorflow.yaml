impl:
  option: tensorflow
