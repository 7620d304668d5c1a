# Holds each step for step_ms, with no model and no core in use.
step_ms: 20
impl:
  option: emulated
