"""Datasets: where they come from, their formats, and the sources that serve them to a trial."""
