# Tokenises in threads, and pads, buckets or packs as text.batching says.
impl:
  option: text
