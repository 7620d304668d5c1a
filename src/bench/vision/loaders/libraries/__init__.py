"""The loader libraries, each used as its own documentation advises."""
