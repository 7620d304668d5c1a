"""Watches a trial from outside its process, and samples the system meanwhile."""
