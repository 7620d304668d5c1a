# Your own schedule: schedule.factory=path/to/file.py:function
factory: null
impl:
  option: custom
