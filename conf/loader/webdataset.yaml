# The WebDataset library, on tar shards, in a DataLoader's workers.
shard_shuffle: true
impl:
  option: webdataset
