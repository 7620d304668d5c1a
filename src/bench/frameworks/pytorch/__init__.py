"""Training and inference steps in PyTorch."""
