# bench's own: libjpeg-turbo and OpenCV in threads, with all the geometry composed into one warp.
impl:
  entry: bench.vision.loaders.fast.loader:batches
  reads: []
  evaluates: true
  tunable: true
  note: >-
    loader=fast-cpu composes its flips and rotations into one warp, which makes aug_load nearly free.
    It would not be for steps that cannot be composed.
  packages: [cv2, simplejpeg]
  install: pip install opencv-python-headless simplejpeg (bench's extra `fast`)
