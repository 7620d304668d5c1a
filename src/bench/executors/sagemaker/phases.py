"""How long a job spent in each of its phases, and what it cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.core.config import TrialConfig
from bench.core.sections import HOUR, cost_metrics

Description = Mapping[str, Any]

_PHASES = {
    "Pending": "starting",
    "Starting": "starting",
    "LaunchingMLInstances": "starting",
    "PreparingTrainingStack": "starting",
    "Downloading": "downloading",
    "DownloadingTrainingImage": "image",
    "Training": "training",
    "Uploading": "uploading",
}


def transitions(job: Description) -> list[dict[str, Any]]:
    """Each status with its start, its last message and, if its end is known, its seconds."""
    steps = job.get("SecondaryStatusTransitions", [])
    next_starts = [*(step["StartTime"] for step in steps[1:]), job.get("TrainingEndTime")]
    found = []
    for step, next_start in zip(steps, next_starts, strict=False):
        start, end = step["StartTime"], step.get("EndTime") or next_start
        found.append(
            {
                "status": step["Status"],
                "start": start.timestamp(),
                "seconds": max(0.0, (end - start).total_seconds()) if end else None,
                "message": step.get("StatusMessage"),
            }
        )
    return found


def _pulls_image(step: Mapping[str, Any]) -> bool:
    return step["status"] == "Downloading" and "image" in (step["message"] or "").lower()


def image_pull_began(job: Description, known: Sequence[float]) -> float | None:
    """If a running job is pulling its image, and none of the `known` times is of that pull.

    `Downloading` covers the data and then the image. Only its message changes in between, and an
    ended job keeps just the last message, so the change must be seen while the job runs.
    """
    steps = transitions(job)
    if not steps or not _pulls_image(steps[-1]) or any(t >= steps[-1]["start"] for t in known):
        return None
    return float(max(job["LastModifiedTime"].timestamp(), steps[-1]["start"]))


def deadline_of(job: Description, max_run_sec: int) -> dict[str, float] | None:
    """Once a job is training: since when, and when its limit will be reached."""
    *earlier, last = transitions(job) or [{"status": None}]
    if last["status"] != "Training":
        return None
    counted = ("downloading", "image", "training")
    used = sum(step["seconds"] or 0 for step in earlier if _PHASES.get(step["status"]) in counted)
    return {"training_began": last["start"], "deadline": last["start"] + max_run_sec - used}


def phase_metrics(job: Description, image_pulls: Sequence[float]) -> tuple[dict[str, float], bool]:
    """With whether the time for the data could be told from that for the image."""
    seconds: dict[str, float] = {}
    is_divided, before = True, None
    for step in transitions(job):
        if step["status"] in _PHASES and step["seconds"] is not None:
            parts = {_PHASES[step["status"]]: step["seconds"]}
            end = step["start"] + step["seconds"]
            seen = [time for time in image_pulls if step["start"] <= time <= end]
            if _pulls_image(step) and (before == "Downloading" or seen):
                began = step["start"] if before == "Downloading" else seen[0]
                parts = {"downloading": began - step["start"], "image": end - began}
            elif _pulls_image(step):
                is_divided = False
            for phase, spent in parts.items():
                seconds[phase] = seconds.get(phase, 0.0) + spent
        before = step["status"]
    if not is_divided:
        seconds = {key: seconds[key] for key in seconds if key not in ("downloading", "image")}
    return {f"job_{phase}_sec": spent for phase, spent in seconds.items()}, is_divided


def cost_share(
    job: Description,
    config: TrialConfig,
    measured: Mapping[str, float],
    own: float,
    others: list[float],
) -> dict[str, float]:
    """A trial pays for its `own` seconds, and for an equal part of those that were no trial's.

    Its projections count all of the latter, as a job of its own would have to.
    """
    if (billable := job.get("BillableTimeInSeconds")) is None:
        return {}
    billable *= config.sagemaker.instance_count
    lasted = job.get("TrainingTimeInSeconds") or job["BillableTimeInSeconds"] or 1
    shared = max(0.0, lasted - own - sum(others))
    share = (own + shared / (1 + len(others))) / (own + sum(others) + shared)
    values = {"billable_sec": billable * share if others else billable}
    if price := config.cost.usd_per_hour:
        # Spot's discount comes as fewer billable seconds, at the price on demand.
        alone = own + shared if others else lasted
        values |= cost_metrics(price * billable / lasted, alone, measured)
        values["cost_usd"] = price * values["billable_sec"] / HOUR
    return values


def billed(job: Description, config: TrialConfig) -> float | None:
    """For the whole job. None if there is no price, or SageMaker did not say."""
    never_began = config.cost.usd_per_hour and not job.get("TrainingStartTime")
    return cost_share(job, config, {}, 0.0, []).get("cost_usd", 0.0 if never_began else None)
