"""What a trial runs: models, loaders, devices and frameworks."""
