index: 0
impl:
  option: cuda
