# A shared file system that is mounted at data_source.path. The dataset is copied there once.
impl:
  option: fsx
