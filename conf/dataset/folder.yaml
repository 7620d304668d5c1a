# Your own files, in a folder or under s3://bucket/prefix. Format, splits and labels are recognised.
path: null
impl:
  option: folder
