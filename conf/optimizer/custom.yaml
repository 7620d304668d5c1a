# Your own optimiser: optimizer.factory=path/to/file.py:function
factory: null
impl:
  option: custom
