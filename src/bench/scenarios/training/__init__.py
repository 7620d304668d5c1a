"""What a real training run does around the timed loop."""
