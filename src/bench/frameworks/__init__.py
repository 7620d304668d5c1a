"""PyTorch, TensorFlow and MXNet. Each owns its seeding, imports, devices and ranks."""
