# A GPU if the machine has one, else the CPU. The result says which.
index: 0
impl:
  option: auto
