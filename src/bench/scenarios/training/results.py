"""A finished run's metrics, and the warnings that only the worker can give."""

import math
from typing import NamedTuple

from bench.core.events import Trace, WindowEvidence
from bench.measure.evidence import window_evidence
from bench.measure.meter import Totals, throughput_metrics
from bench.measure.recorder import Histogram, joined
from bench.measure.reporter import Reporter
from bench.measure.stalls import LoaderLog
from bench.scenarios.lockstep import across_ranks
from bench.scenarios.training.evaluation import Pass
from bench.scenarios.training.progress import Progress
from bench.workload.hooks import stop_reason
from bench.workload.job import Job, makes_labels_up

# Of the window.
_NOTABLE_SHARE, _LARGE_SHARE = 0.03, 0.1
_LEAST_SETUP_SEC = 0.3


class Pace(NamedTuple):
    """The seconds of one of several ranks in which it waited for no other."""

    # The windows of this attempt, which the others are part of.
    seconds: float
    loading: float
    # None if its steps never wait for another's.
    working: float | None


def report_results(
    job: Job, progress: Progress, final: list[Pass], pace: Pace, reporter: Reporter
) -> None:
    config, totals = job.config, progress.totals
    progress.count_hooks()
    of_hooks = totals.sums.get("step_hook_sec", 0.0) / totals.seconds
    values = progress.meter.step_metrics()
    if latencies := progress.meter.recorder.latencies:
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
        values |= across_ranks(job, values | {"samples": totals.samples}, alone, reporter)
    if final and "top1" in final[0].values:
        values["accuracy"] = final[0].values["top1"]
    if final and config.trains:
        values |= {"infer_sec": final[-1].seconds, **final[-1].latencies}
    if progress.evaluator and config.trains and config.eval.is_periodic:
        values |= progress.evaluator.so_far.best | progress.evaluator.so_far.target
    _report_evidence(job, progress, reporter)
    if progress.loader_logs:
        values["epochs_started"] = _epochs_started(progress.loader_logs[-1], totals)
    reporter.metrics(**values | _window_metrics(job, totals))
    if progress.first_digest:
        points = joined(job.peers.gather(progress.meter.recorder.trace))
        reporter.send(Trace(progress.first_digest, points))
    _warn(job, progress)


def _warn(job: Job, progress: Progress) -> None:
    config, run = job.config, progress.run
    if step := progress.meter.recorder.first_bad_loss:
        job.report.warn(
            "loss_not_finite",
            f"The loss was not finite at step {step}, and arithmetic on such values can run at "
            "another speed. Lower optimizer.lr, or check the inputs.",
        )
    length = config.measure
    is_whole = run.epoch == progress.last_epoch if length.epochs else run.step == length.steps
    if (reason := stop_reason(run)) and not is_whole:
        job.report.warn("stopped_early", f"The run was stopped after step {run.step}: {reason}.")
    so_far = progress.evaluator.so_far if progress.evaluator and config.trains else None
    if config.eval.target is not None and so_far and not so_far.target:
        best = "".join(f": {name} is {value:.4g}" for name, value in so_far.best.items())
        job.report.warn(
            "target_missed",
            f"eval.target={config.eval.target:g} was not reached, so there is no time to it{best}. "
            "Train for longer, or aim lower.",
        )


def _window_metrics(job: Job, totals: Totals) -> dict[str, float]:
    """Of all ranks together."""
    config, ranks = job.config, job.peers.gather(totals)
    names = {name for rank in ranks for name in rank.sums}
    values = {name: max(rank.sums.get(name, 0) for rank in ranks) for name in sorted(names)}
    values |= throughput_metrics(ranks)
    if config.is_text:
        padding = sum(rank.padding for rank in ranks)
        values["padding_fraction"] = padding / (padding + values["tokens"])
    if config.takes_steps and config.scenario.runs_model:
        values[f"{config.task}_sec"] = values["window_sec"]
    if totals.epochs:
        values["epoch_sec"] = max(t.epoch_seconds for t in ranks) / totals.epochs
        values["epoch_samples"] = sum(t.epoch_samples for t in ranks) // totals.epochs
    elif job.timed_split.count and not (config.loader.is_opaque or config.is_text):
        shares = job.peers.gather(job.timed_split.count)
        values["epoch_samples"] = shares[0] if config.loader.shards_itself else sum(shares)
    # The kernel's counts cannot be told from what ranks send each other.
    if totals.bytes_read is not None and job.dataset.layout.is_read_as_it_goes and len(ranks) == 1:
        values["bytes_read"] = totals.bytes_read
    return values


def _epochs_started(log: LoaderLog, totals: Totals) -> int:
    in_window = range(totals.spent + 1, totals.spent + totals.steps + 1)
    return totals.epochs or sum(end in in_window for end in log.epoch_ends)


def _report_setup(job: Job, progress: Progress, evidence: WindowEvidence) -> None:
    """A factory that keeps what it has made does its work only when it is first called."""
    logs, totals = progress.loader_logs, progress.totals
    timed = logs[-1]
    evidence.workers = timed.workers
    evidence.epoch_batches = timed.epoch_ends[0] if timed.epoch_ends else timed.declared_batches
    before = max(log.setup_sec + log.long_waits.get(0, 0.0) for log in logs)
    if job.config.measure.epochs:
        evidence.hidden_sec = before - timed.setup_sec - timed.long_waits.get(0, 0.0)
        if timed.setup_sec > _LARGE_SHARE * totals.seconds and timed.setup_sec > _LEAST_SETUP_SEC:
            job.report.warn(
                "loader_setup",
                f"loader.factory took {timed.setup_sec:.2g} s of the {totals.seconds:.2g} s "
                "window, and a job pays that once. For a longer job's throughput, raise "
                "measure.epochs.",
            )
    elif timed.epoch_ends:
        # Whatever of the first batch's wait comes again with each epoch is not hidden.
        evidence.hidden_sec = max(0.0, before - timed.restart_sec)
    else:
        evidence.hidden_sec = max(log.setup_sec for log in logs)


def _report_evidence(job: Job, progress: Progress, reporter: Reporter) -> None:
    """What limits the figures."""
    totals, evidence = progress.totals, window_evidence(progress.meter, job.config.measure)
    if job.source.cached and job.dataset.layout.is_read_as_it_goes and job.timed_split.count:
        evidence.repeated_fraction = max(0.0, 1 - _unread(job, totals) / totals.samples)
    if progress.loader_logs:
        _report_setup(job, progress, evidence)
    elif job.timed_split.count and not (job.config.loader.is_opaque or job.config.is_text):
        evidence.epoch_batches = math.ceil(job.timed_split.count / job.config.batch_size)
    reporter.send(evidence)
    if (share := totals.sums.get("step_hook_sec", 0) / totals.seconds) > _NOTABLE_SHARE:
        reporter.warn(
            "slow_hooks",
            f"The hooks of each step took {share:.0%} of the window, and count against the "
            "throughput, since the loader works on meanwhile. Do less in them, or sweep "
            "hooks.factories to price them.",
        )
    free = min(totals.steps, totals.breaks * job.queue_depth)
    if free > _NOTABLE_SHARE * totals.steps:
        every = math.ceil(job.queue_depth / _NOTABLE_SHARE)
        reporter.warn(
            "queue_refilled",
            f"The loader ran on during {totals.breaks} evaluations, and may have made {free} of "
            f"the {totals.steps} batches outside the window. If it is the bottleneck, the "
            f"throughput is too high. Use eval.every_epochs, or eval.every_steps={every} or more.",
        )


def _unread(job: Job, totals: Totals) -> int:
    """About how many samples the loader had yet to read for the first time as the window opened."""
    config, split = job.config, job.timed_split
    if config.measure.epochs:
        return len(split)
    read = (totals.spent + job.queue_depth) * config.batch_size
    if job.dataset.layout.sharded and job.is_training(split):
        read += config.loader.shuffle_buffer
    return max(0, len(split) - read)
