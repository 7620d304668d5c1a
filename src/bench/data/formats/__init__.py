"""Shard formats. Each module has `detect`, `read` and `write` for uncompressed streams."""
