seeded: true
cudnn: true
algorithms: true
# PyTorch then fills uninitialised memory, which costs time and matters only to code that reads it.
fill_memory: true
impl:
  option: strict
