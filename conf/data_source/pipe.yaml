# Shards streamed from S3 in order, through a FIFO for each epoch.
impl:
  option: pipe
