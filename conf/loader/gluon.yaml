# Gluon's DataLoader, in MXNet's own environment.
impl:
  option: gluon
