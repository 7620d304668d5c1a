# Your own loader: loader.factory=path/to/file.py:function
factory: null
impl:
  option: custom
