# Whatever a script sets itself. `-- COMMAND` chooses this, unless another mode or a seed is typed.
seeded: false
cudnn: false
algorithms: false
impl:
  option: script
