# As fsx, but in a SageMaker job the file system is an EFS.
defaults:
  - fsx
  - _self_

directory: /
impl:
  option: efs
