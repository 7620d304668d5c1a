"""The native kernel of `fast-cpu`: C that decodes a crop of a JPEG, warps it and normalises it."""
