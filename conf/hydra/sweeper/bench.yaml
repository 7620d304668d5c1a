_target_: hydra_plugins.bench_sweeper.BenchSweeper
# Sweep syntax by key, as for Hydra's basic sweeper: {loader: "pytorch-cpu,dali-cpu"}
params: null
