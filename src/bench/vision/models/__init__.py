"""Models. Each entry takes a Job and returns a module."""
