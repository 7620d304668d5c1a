# bench's own: threads that decode only the crop, with all the geometry composed into one warp.
jpeg_index: null
impl:
  option: fast-cpu
