# A script's own DataLoader. `-- COMMAND` chooses this, and only typed keys change the loader.
prefetch: null
impl:
  option: script
