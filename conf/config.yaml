# Plain keys and their defaults come from the typed schema; `bench --cfg job` prints them all.
defaults:
  - bench_schema
  - _self_
  - framework: pytorch
  - model: resnet18
  - optimizer: sgd
  - schedule: constant
  - loader: pytorch-cpu
  - device: auto
  - data_source: local
  - dataset: sample
  - determinism: seeded
  - default_launcher
  - override hydra/sweeper: bench

# 224, or the side of a dataset of small images.
image_size: ${bench.image_size:${dataset.shape}}

tracking:
  # MLFLOW_EXPERIMENT_NAME, or bench.
  experiment: ${bench.experiment:}

sagemaker:
  # One NVIDIA L4 and 8 vCPUs.
  instance_type: ml.g6.2xlarge

hydra:
  mode: MULTIRUN
