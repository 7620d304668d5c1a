"""From overrides to checked cells and an order of trials."""
