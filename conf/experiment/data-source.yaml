# @package _global_
# Small files or large shards, downloaded first or streamed? One cold epoch of each, at the pace of
# an accelerator that takes 20 ms a step. Add data_source.uri=s3://BUCKET/PREFIX.
defaults:
  - override /device: emulated

dataset:
  shard_size: 256

data_source:
  cache: cold

measure:
  epochs: 1

sweep:
  compare: data_source
  # A pipe carries only shards.
  cells:
    - dataset.format=files data_source=file,fastfile
    - dataset.format=tfrecord,webdataset data_source=file,fastfile,pipe

hydra:
  sweeper:
    params:
      dataset.copies: 1,4
