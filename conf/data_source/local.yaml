# The files are read where they lie.
cache: null
impl:
  option: local
