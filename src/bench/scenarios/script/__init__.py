"""The scenarios that run an unedited training script, and watch it."""
