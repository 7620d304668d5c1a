# Any torchvision classifier, such as model.arch=mobilenet_v3_small
impl:
  entries:
    pytorch: bench.vision.models.torchvision:by_name
  check: bench.vision.models.torchvision:check
  reads: [arch, options]
  packages: [torchvision]
  install: pip install torchvision
