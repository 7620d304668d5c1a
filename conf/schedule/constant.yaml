impl:
  option: constant
