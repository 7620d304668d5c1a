"""Sweep folders on disk, and the IDs that lead to them."""
