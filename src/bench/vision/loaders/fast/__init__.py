"""`loader=fast-cpu`: threads that decode only the crop of an image, and warp it once."""
