"""What SageMaker's description of an ended job says of its time and cost."""

from collections.abc import Mapping
from typing import Any

from bench.core.config import TrialConfig
from bench.core.sections import cost_metrics

Description = Mapping[str, Any]

_PHASES = {
    "Pending": "starting",
    "Starting": "starting",
    "LaunchingMLInstances": "starting",
    "PreparingTrainingStack": "starting",
    "Downloading": "downloading",
    "DownloadingTrainingImage": "downloading",
    "Training": "training",
    "Uploading": "uploading",
}


def transitions(job: Description) -> list[dict[str, Any]]:
    """Each status with its start and, if anything tells when it ended, its seconds."""
    steps = job.get("SecondaryStatusTransitions", [])
    followers = [*(step["StartTime"] for step in steps[1:]), job.get("TrainingEndTime")]
    return [
        {
            "status": step["Status"],
            "start": step["StartTime"].timestamp(),
            "seconds": max(0.0, (end - step["StartTime"]).total_seconds()) if end else None,
        }
        for step, follower in zip(steps, followers, strict=False)
        for end in [step.get("EndTime") or follower]
    ]


def job_metrics(
    job: Description, config: TrialConfig, measured: Mapping[str, float]
) -> dict[str, float]:
    values: dict[str, float] = {}
    for step in transitions(job):
        if step["status"] in _PHASES and step["seconds"] is not None:
            name = f"job_{_PHASES[step['status']]}_sec"
            values[name] = values.get(name, 0.0) + step["seconds"]
    if "total_sec" in measured:
        values["total_sec"] = measured["total_sec"] + values.get("job_downloading_sec", 0.0)
    if (billable := job.get("BillableTimeInSeconds")) is None:
        return values
    values["billable_sec"] = billable * config.sagemaker.instance_count
    if price := config.cost.usd_per_hour:
        # Spot's discount comes as fewer billable seconds, at the price on demand.
        lasted = job.get("TrainingTimeInSeconds") or billable or 1
        values |= cost_metrics(price * values["billable_sec"] / lasted, lasted, measured)
    return values


def billed(job: Description, config: TrialConfig) -> float | None:
    """None if there is no price, or SageMaker did not say."""
    never_began = config.cost.usd_per_hour and not job.get("TrainingStartTime")
    return job_metrics(job, config, {}).get("cost_usd", 0.0 if never_began else None)
