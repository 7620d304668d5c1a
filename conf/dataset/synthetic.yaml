# Generated once and cached, as JPEG files. dataset.format=memory holds it in RAM instead.
count: 1024
classes: 10
shape: [3, 224, 224]
impl:
  option: synthetic
