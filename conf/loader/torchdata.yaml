# torchdata.nodes, on image files.
method: thread
in_order: true
impl:
  option: torchdata
