"""What is known of a metric from its name."""

import re

THROUGHPUT = "samples_per_sec"
ALIASES = {
    "throughput": THROUGHPUT,
    "memory": "peak_rss_mb",
    "gpu-memory": "peak_gpu_mb",
    "cost": "cost_per_million_samples_usd",
    "energy": "joules_per_sample",
    "first-batch": "first_batch_sec",
}


def is_time(metric: str) -> bool:
    return metric != THROUGHPUT and bool(
        re.search(r"_sec$|_ms_p\d+$|^(host_step|launch|launch_cpu|kernel)_ms$", metric)
    )


def direction(metric: str) -> int | None:
    """1 if more is better, -1 if less is, and None if the name does not say."""
    if metric in (THROUGHPUT, "accuracy") or metric.endswith(("_top1", "_top5")):
        return 1
    costs: tuple[str, ...] = ("_mb", "_usd", "loss", "data_wait_fraction", "steps_to_target")
    costs += ("energy_joules", "joules_per_sample")
    return -1 if is_time(metric) or metric.endswith(costs) else None
