# Streamed from S3 on demand, through a read-only mount.
impl:
  option: fastfile
