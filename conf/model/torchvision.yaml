# Any torchvision classifier, such as model.arch=mobilenet_v3_small
impl:
  option: torchvision
