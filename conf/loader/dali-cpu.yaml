impl:
  option: dali-cpu
