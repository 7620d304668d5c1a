# Grain, on ArrayRecord files, in worker processes of its own or in threads.
processes: true
read_threads: 16
impl:
  option: grain
