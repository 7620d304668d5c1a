# @package _global_
# Which loader library is fastest? Each reads its own format, and all decode and augment with the
# same function. Those that are not installed are skipped.
task: load

sweep:
  compare: loader

hydra:
  sweeper:
    params:
      loader: pytorch-cpu,webdataset,litdata,hf-datasets,grain,torchdata,spdl
