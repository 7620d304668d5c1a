"""The short names of metrics, and whether more of one is better."""

import re

from bench.core.errors import InputError

THROUGHPUT = "samples_per_sec"
ALIASES = {
    "throughput": THROUGHPUT,
    "memory": "peak_rss_mb",
    "gpu-memory": "peak_gpu_mb",
    "cost": "cost_per_million_samples_usd",
    "energy": "joules_per_sample",
    "first-batch": "first_batch_sec",
}
_TIME = re.compile(r"_sec$|_ms_p\d+$|_image_ms$|^(host_step|launch|launch_cpu|kernel)_ms$")
_COST = re.compile(
    r"(_mb|_usd|loss|data_wait_fraction|padding_fraction|steps_to_target|energy_joules|joules_per_sample)$"
)


def more_is_better(metric: str) -> bool | None:
    """None if the metric's name does not say."""
    if metric == "accuracy" or metric.endswith(("_per_sec", "_top1", "_top5")):
        return True
    if _TIME.search(metric) or _COST.search(metric):
        return False
    return None


def check_gateable(metric: str) -> None:
    if more_is_better(metric) is None:
        raise InputError(
            f"It is not known whether more {metric} is better or worse, so it cannot be gated. "
            "Choose a speed, a time, memory, a cost, a loss or an accuracy."
        )


def worded(verdict: str, metric: str) -> str:
    """A ratio above 1 is "faster" only for a throughput."""
    if metric.endswith("_per_sec"):
        return verdict
    if _TIME.search(metric):
        return {"faster": "slower", "slower": "faster"}.get(verdict, verdict)
    return {"faster": "higher", "slower": "lower"}.get(verdict, verdict)
