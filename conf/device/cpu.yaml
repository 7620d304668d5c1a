impl:
  option: cpu
