"""What a loader does, read back from what it makes of probe images."""
