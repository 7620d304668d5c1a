# bench's own: libjpeg-turbo and OpenCV in threads, with all the geometry composed into one warp.
impl:
  option: fast-cpu
