"""Training and inference steps in TensorFlow, with Keras models."""
