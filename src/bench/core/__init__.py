"""What the controller and the worker agree on. Standard library only."""
