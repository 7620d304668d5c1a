"""Data sources. Each entry takes a `Request`, and is a context manager that gives a `Source`."""
