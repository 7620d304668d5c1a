"""The timed loop, where its window opens and closes, and what it adds up to."""
