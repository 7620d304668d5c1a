"""The SageMaker jobs of each trial. A job is recorded before it is requested.

Each trial of a job that runs several has its own record of it.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

from bench.core.files import read_json, write_json
from bench.sweep.store.sweep_folder import SweepFolder

JOBS_FORMAT = 1
# While a job is "submitting", it may or may not exist.
State = Literal["submitting", "submitted", "stopping", "ended"]


@dataclass
class JobRecord:
    name: str
    region: str
    state: State = "submitting"
    # Of the whole job, once it has ended and if there is a price.
    cost_usd: float | None = None
    keeps_warm: bool = False
    # When it was seen to begin pulling its image, which a spot job may do several times.
    image_pulls: list[float] = field(default_factory=list)


def name_prefix(sweep_key: str) -> str:
    return f"bench-{sweep_key[:16]}-"


def job_name(sweep_key: str, index: int, attempt: int) -> str:
    """The same at every try, so that SageMaker refuses a job that it has already."""
    return f"{name_prefix(sweep_key)}{index:04d}-{attempt}"


class JobRecords:
    def __init__(self, sweep: SweepFolder) -> None:
        self._sweep = sweep
        self.of_trial: dict[int, list[JobRecord]] = {}
        for path in sorted(sweep.path.glob("trials/*/jobs.json")):
            known = [
                JobRecord(**{key: job[key] for key in job.keys() & JobRecord.__annotations__})
                for job in read_json(path, JOBS_FORMAT)["jobs"]
            ]
            self.of_trial[int(path.parent.name)] = known

    def all(self) -> list[JobRecord]:
        """Each job once. After a crash its records may differ, and then the latest counts."""
        records = (job for jobs in self.of_trial.values() for job in jobs)
        in_order = sorted(records, key=lambda job: get_args(State).index(job.state))
        return list({job.name: job for job in in_order}.values())

    def latest(self, index: int) -> JobRecord:
        return self.of_trial[index][-1]

    def trials_of(self, name: str) -> list[int]:
        """In running order."""
        return sorted(i for i, jobs in self.of_trial.items() if any(j.name == name for j in jobs))

    def add(self, indices: list[int], job: JobRecord) -> None:
        for index in indices:
            self.of_trial.setdefault(index, []).append(replace(job))
            self.save(index)

    def update(self, name: str, **changes: Any) -> None:
        """All of its records change before any is saved, which may fail."""
        indices = self.trials_of(name)
        for index in indices:
            jobs = self.of_trial[index]
            jobs[:] = [replace(job, **changes) if job.name == name else job for job in jobs]
        for index in indices:
            self.save(index)

    def drop(self, name: str) -> None:
        """For a job that turned out not to exist."""
        indices = self.trials_of(name)
        for index in indices:
            self.of_trial[index] = [job for job in self.of_trial[index] if job.name != name]
        for index in indices:
            self.save(index)

    def unsettled(self) -> dict[int, JobRecord]:
        """By trial, the job whose end has not been seen."""
        return {
            index: jobs[-1]
            for index, jobs in self.of_trial.items()
            if jobs and jobs[-1].state != "ended" and self._sweep.is_unfinished(index)
        }

    def warm_pool_note(self) -> str | None:
        if any(job.keeps_warm and job.state == "stopping" for job in self.all()):
            return (
                "A job that is stopping may yet leave a warm pool. Run `bench stop` again in 5 min."
            )
        return None

    def save(self, index: int) -> None:
        jobs = list(map(asdict, self.of_trial[index]))
        write_json(self._sweep.trial(index).path / "jobs.json", {"jobs": jobs}, JOBS_FORMAT)
