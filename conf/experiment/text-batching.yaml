# @package _global_
# Pad each batch to its longest sequence, batch sequences of a like length, or pack them into full
# rows? Verdicts are in real tokens a second.
defaults:
  - override /optimizer: adamw
  - override /loader: text

batch_size: 8

optimizer:
  lr: 0.0003

sweep:
  compare: text.batching

hydra:
  sweeper:
    params:
      text.batching: pad,bucket,pack
