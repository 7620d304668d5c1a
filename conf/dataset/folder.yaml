# Your own images or shards, in a folder or under s3://bucket/prefix. The format is recognised.
path: null
impl:
  option: folder
