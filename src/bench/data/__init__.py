"""Datasets: finding, generating and listing their files."""
