# One folder a class, with or without train/ and val/ above them.
path: null
impl:
  check: bench.data.folder:check
