# An SPDL pipeline of threads, on image files.
read_threads: 16
in_order: false
impl:
  option: spdl
