# Your own model: model.factory=path/to/file.py:function
factory: null
impl:
  option: custom
