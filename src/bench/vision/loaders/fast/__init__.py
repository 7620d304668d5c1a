"""`loader=fast-cpu`: threads that decode with libjpeg-turbo and warp once with OpenCV."""
