seeded: true
cudnn: false
algorithms: false
impl:
  option: seeded
