"""What people write by hand: overrides and YAML files, and the errors in them."""
