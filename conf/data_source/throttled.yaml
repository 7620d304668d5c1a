# Emulated: local files behind a latency for each open, and a bandwidth that all readers share.
latency_ms: 20
mb_per_sec: 100
impl:
  option: throttled
