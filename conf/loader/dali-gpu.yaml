impl:
  option: dali-gpu
