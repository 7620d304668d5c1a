seeded: false
cudnn: false
algorithms: false
impl:
  option: unseeded
