# @package _global_
# Does augmenting on the GPU beat augmenting on the CPU? `cached` shows the most that any loader
# could give. Cells that this machine cannot run are skipped.
defaults:
  - override /model: resnet18

batch_size: 32
aug_load: 12

sweep:
  compare: loader

hydra:
  sweeper:
    params:
      loader: pytorch-cpu,dali-cpu,pytorch-gpu,dali-gpu,cached
