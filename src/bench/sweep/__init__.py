"""A sweep: its plan, its folder, and running it."""
