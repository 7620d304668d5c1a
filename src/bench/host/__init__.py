"""Facts about this machine, and control of its processes."""
