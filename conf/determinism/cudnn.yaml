seeded: true
cudnn: true
algorithms: false
impl:
  option: cudnn
