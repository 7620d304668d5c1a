# Multiplies the rate by gamma after each period.
period: 30
gamma: 0.1
impl:
  option: step
