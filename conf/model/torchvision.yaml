# Any torchvision classifier, such as model.arch=mobilenet_v3_small
impl:
  entries:
    pytorch: bench.workloads.models.torchvision:by_name
  check: bench.workloads.models.torchvision:check
  reads: [arch, options]
  packages: [torchvision]
  install: pip install torchvision
