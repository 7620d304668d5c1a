# Your own images or shards, in a folder or under s3://bucket/prefix. The format is recognised.
path: null
impl:
  check: bench.data.folder:check
