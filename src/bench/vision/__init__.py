"""Images: decoding, the augmentation recipe, datasets, loaders, models and probes."""
