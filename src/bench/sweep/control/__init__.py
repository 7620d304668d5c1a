"""Runs a sweep: creates its folder, launches its trials, keeps MLflow up to date."""
