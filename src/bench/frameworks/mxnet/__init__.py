"""Training and inference steps in MXNet, with Gluon models."""
