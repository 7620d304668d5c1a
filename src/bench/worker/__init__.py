"""Takes one spec and writes one journal: `python -m bench.worker TRIAL_FOLDER`."""
