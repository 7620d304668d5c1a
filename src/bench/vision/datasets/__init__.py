"""Datasets. Each entry takes a DatasetConfig and a `say`, and returns where the files lie."""
