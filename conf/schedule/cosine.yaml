# From optimizer.lr down to 0 over the window.
impl:
  option: cosine
