"""What `import bench` gives."""

from bench.analysis.sweep import Comparison
from bench.api.loading import FastLoader
from bench.api.running import load, run
from bench.api.sweep import Cell, Sweep, Trial
from bench.core.errors import InputError

__all__ = ["Cell", "Comparison", "FastLoader", "InputError", "Sweep", "Trial", "load", "run"]
