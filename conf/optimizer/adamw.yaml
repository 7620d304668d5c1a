lr: 0.001
impl:
  option: adamw
