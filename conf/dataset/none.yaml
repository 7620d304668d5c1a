# No files: loader.factory brings its own data.
impl:
  option: none
