# One batch, kept on the device and reused: the speed with a free input pipeline.
impl:
  option: cached
