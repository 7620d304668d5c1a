# Your own documents in JSONL, Parquet or Arrow, as text or as token IDs.
path: null
impl:
  option: text
