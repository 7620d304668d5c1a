"""A finished run's metrics, and the warnings that only the worker can give."""

import math
from typing import NamedTuple

from bench.measure.meter import Tally
from bench.measure.recorder import Histogram
from bench.measure.reporter import Reporter
from bench.measure.trace import joined
from bench.scenarios.lockstep import across_ranks
from bench.scenarios.training.evaluation import Pass
from bench.scenarios.training.progress import Progress
from bench.workload.hooks import stop_reason
from bench.workload.job import Job
from bench.workload.splits import makes_labels_up

# Of the window.
_NOTABLE_SHARE = 0.03


class Pace(NamedTuple):
    """The seconds of one of several ranks in which it waited for no other."""

    # The windows of this attempt, which the others are part of.
    seconds: float
    loading: float
    # None if its steps never wait for another's.
    working: float | None


def report_results(
    job: Job, now: Progress, final: list[Pass], pace: Pace, reporter: Reporter
) -> None:
    config, tally = job.config, now.tally
    now.count_hooks()
    of_hooks = tally.sums.get("step_hook_sec", 0.0) / tally.seconds
    reporter.recorder = now.recorder
    reporter.send_steps(final=True)
    values = now.recorder.metrics(tally.seconds)
    if latencies := now.recorder.latencies:
        values |= Histogram.of_all(job.peers.gather(latencies)).latencies()
    stepping = pace.seconds * (1 - values["data_wait_fraction"])
    if job.peers.size > 1 and pace.seconds:  # between two steps, it also waits for other ranks
        values["data_wait_fraction"] = min(
            values["data_wait_fraction"], pace.loading / pace.seconds
        )
    if not config.takes_steps:
        del values["data_wait_fraction"]  # there is no step to keep waiting
    if makes_labels_up(config, job.dataset):
        values.pop("loss", None)
    if job.peers.size > 1 and pace.seconds:
        working = stepping if pace.working is None else pace.working + of_hooks * pace.seconds
        alone = pace.loading + working
        values |= across_ranks(job, values | {"samples": tally.samples}, alone, reporter)
    if final and "top1" in final[0].values:
        values["accuracy"] = final[0].values["top1"]
    if final and config.trains:
        values |= {"infer_sec": final[-1].seconds, **final[-1].latencies}
    if now.evaluator and config.trains and config.eval.is_periodic:
        values |= now.evaluator.standing.best | now.evaluator.standing.target
    _report_evidence(job, tally, reporter)
    reporter.metrics(**values | _window_metrics(job, tally))
    if now.first_digest:
        points = joined(job.peers.gather(now.recorder.trace))
        reporter.send("trace", first_digest=now.first_digest, points=points)
    _warn(job, now)


def _warn(job: Job, now: Progress) -> None:
    config, run = job.config, now.run
    if step := now.recorder.first_bad_loss:
        job.report.warn(
            "loss_not_finite",
            f"The loss was not finite at step {step}, and arithmetic on such values can run at "
            "another speed. Lower optimizer.lr, or check the inputs.",
        )
    length = config.measure
    is_whole = run.epoch == now.last_epoch if length.epochs else run.step == length.steps
    if (reason := stop_reason(run)) and not is_whole:
        job.report.warn("stopped_early", f"The run was stopped after step {run.step}: {reason}.")
    standing = now.evaluator.standing if now.evaluator and config.trains else None
    if config.eval.target is not None and standing and not standing.target:
        best = "".join(f": {name} is {value:.4g}" for name, value in standing.best.items())
        job.report.warn(
            "target_missed",
            f"eval.target={config.eval.target:g} was not reached, so there is no time to it{best}. "
            "Train for longer, or aim lower.",
        )


def _window_metrics(job: Job, tally: Tally) -> dict[str, float]:
    """Of all ranks together."""
    config, all_ = job.config, job.peers.gather(tally)
    seconds, samples = max(t.seconds for t in all_), sum(t.samples for t in all_)
    sums = {name: max(t.sums.get(name, 0) for t in all_) for each in all_ for name in each.sums}
    values = sums | {
        "samples_per_sec": samples / seconds,
        "samples": samples,
        "steps": tally.steps,
        "window_sec": seconds,
    }
    if config.takes_steps and config.stage != "transfer":
        values[f"{config.task}_sec"] = seconds
    if host_seconds := max(t.host_seconds for t in all_):
        values["host_step_ms"] = 1000 * host_seconds / tally.steps
    if tally.epochs:
        values["epoch_sec"] = max(t.epoch_seconds for t in all_) / tally.epochs
        values["epoch_samples"] = sum(t.epoch_samples for t in all_) // tally.epochs
    elif job.timed_split.count and not config.loader.factory:
        values["epoch_samples"] = sum(job.peers.gather(job.timed_split.count))
    # The kernel's counts cannot be told from what ranks send each other.
    if tally.bytes_read is not None and job.dataset.layout.is_read_as_it_goes and len(all_) == 1:
        values["bytes_read"] = tally.bytes_read
    return values


def _report_evidence(job: Job, tally: Tally, reporter: Reporter) -> None:
    """What limits the figures."""
    evidence = {"longest_wait_sec": tally.longest_wait, "closing_wait_sec": tally.closing_wait}
    if job.source.cached and job.dataset.layout.is_read_as_it_goes and job.timed_split.count:
        evidence["repeated_fraction"] = max(0.0, 1 - _unread(job, tally) / tally.samples)
    reporter.send("window", **evidence)
    if (share := tally.sums.get("step_hook_sec", 0) / tally.seconds) > _NOTABLE_SHARE:
        reporter.warn(
            "slow_hooks",
            f"The hooks of each step took {share:.0%} of the window, and count against the "
            "throughput, since the loader works on meanwhile. Do less in them, or sweep "
            "hooks.factories to price them.",
        )
    free = min(tally.steps, tally.breaks * job.queue_depth)
    if free > _NOTABLE_SHARE * tally.steps:
        every = math.ceil(job.queue_depth / _NOTABLE_SHARE)
        reporter.warn(
            "queue_refilled",
            f"The loader ran on during {tally.breaks} evaluations, and may have made {free} of the "
            f"{tally.steps} batches outside the window. If it is the bottleneck, the throughput is "
            f"too high. Use eval.every_epochs, or eval.every_steps={every} or more.",
        )


def _unread(job: Job, tally: Tally) -> int:
    """About how many samples the loader had yet to read for the first time as the window opened."""
    config, split = job.config, job.timed_split
    if config.measure.epochs:
        return len(split)
    read = (tally.spent + job.queue_depth) * config.batch_size
    if job.dataset.layout.sharded and job.is_training(split):
        read += config.loader.shuffle_buffer
    return max(0, len(split) - read)
