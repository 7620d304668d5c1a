"""Whether two loaders made the same of the probes. `vision/probes/profile.py` writes a profile."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

Profile = dict[str, Any]

# That chance alone makes a measure differ.
_CHANCE = 1e-6
# Of the range of the pixels: how far two libraries' rounding may move a measure, or a pixel.
_SLACK, _EVALUATION_SLACK = 0.005, 0.01


def compare_profiles(baseline: Profile, own: Profile) -> Iterator[str]:
    if own["form"] != baseline["form"]:
        yield f"Its images are {own['form']}, and the baseline's {baseline['form']}."
    scale = max(own["range"], baseline["range"])
    gaps = {name: _excess(name, baseline, own, _SLACK * scale) for name in own["measures"]}
    if differing := sorted((name for name in gaps if gaps[name] > 0), key=lambda n: -gaps[n]):
        mine, theirs = (statistics.fmean(p["measures"][differing[0]]) for p in (own, baseline))
        yield (
            f"It augments otherwise than the baseline: {len(differing)} of {len(gaps)} measures "
            f"differ, such as {differing[0]} ({mine:.3g} against {theirs:.3g} on average)."
        )
    first, second = baseline.get("evaluation"), own.get("evaluation")
    if first and second and not _evaluate_alike(first, second, _EVALUATION_SLACK * scale):
        yield "In evaluation, its pixels are not the baseline's."


def _excess(name: str, baseline: Profile, own: Profile, slack: float) -> float:
    """By how much the gap between the two distributions is more than chance could give."""
    from bench.measure.distributions import largest_gap

    variance = 1 / own["draws"][name] + 1 / baseline["draws"][name]
    allowed = math.sqrt(math.log(2 / _CHANCE) / 2 * variance)
    return largest_gap(own["measures"][name], baseline["measures"][name], slack) - allowed


def _evaluate_alike(first: Profile, second: Profile, slack: float) -> bool:
    if first["is_random"] or second["is_random"]:
        return bool(first["is_random"] == second["is_random"])
    errors = (abs(a - b) for a, b in zip(first["pixels"], second["pixels"], strict=True))
    is_as_sharp = abs(first["roughness"] - second["roughness"]) < 2 * slack
    return is_as_sharp and statistics.fmean(errors) < slack
