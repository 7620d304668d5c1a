lr: 0.01
momentum: 0.9
impl:
  option: sgd
