# Downloaded from S3 before training, as a phase of its own.
connections: 16
impl:
  option: file
