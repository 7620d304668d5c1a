# Generated once and cached: JPEGs of ImageNet's size, in classes that a model can learn.
count: 1024
classes: 10
impl:
  option: sample
