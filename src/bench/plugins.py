"""What a package needs to add a loader, a format or a scenario. See docs/reference/plugins.md."""

import importlib
from typing import TYPE_CHECKING, Any

from bench.core.errors import CannotRunError, InputError, WorkloadError
from bench.core.formats import Format, Record, UnreadableError
from bench.core.options import Loader, Scenario
from bench.core.settings import setting
from bench.workload.batches import Batch

if TYPE_CHECKING:
    from bench.data.formats.shards import ShardCodec
    from bench.data.index import Split
    from bench.measure.meter import Meter
    from bench.scenarios.trial import Trial
    from bench.workload.job import Job

# Every command loads the declarations of plugins, which need none of these.
_LOADED_ON_USE = {
    "Job": "bench.workload.job",
    "Meter": "bench.measure.meter",
    "ShardCodec": "bench.data.formats.shards",
    "Split": "bench.data.index",
    "Trial": "bench.scenarios.trial",
}
__all__ = [
    "Batch",
    "CannotRunError",
    "Format",
    "InputError",
    "Job",
    "Loader",
    "Meter",
    "Record",
    "Scenario",
    "ShardCodec",
    "Split",
    "Trial",
    "UnreadableError",
    "WorkloadError",
    "setting",
]


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'bench.plugins' has no attribute {name!r}")
    return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
