"""The plans of `check`, `diagnose` and `tune`, made from those of the user's overrides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.formats import format_named
from bench.core.groups import ScheduleConfig
from bench.core.sections import CheckpointConfig, EvalConfig, HooksConfig, ParallelConfig, Part
from bench.sweep.plan.grid import schedule
from bench.sweep.plan.planner import Cell, Plan, without_credentials

_STAGE_SECONDS, _SHUFFLE_BUFFER = 3.0, 64


def replanned(plan: Plan, cells: list[Cell], rounds: int, **design: Any) -> Plan:
    """`rounds` holds unless some were typed."""
    wide = plan.settings
    if "sweep.rounds" not in plan.typed_keys:
        wide = replace(wide, sweep=replace(wide.sweep, rounds=rounds))
    designed = replace(replace(plan.design, budget_sec=None), **design)
    order = schedule(len(cells), wide.sweep)[: len(cells) if designed.budget_sec else None]
    return replace(plan, cells=cells, settings=wide, order=order, design=designed)


def refuse_unused(plan: Plan, command: str) -> None:
    if any(not cell.config.scenario.is_whole for cell in plan.cells):
        raise InputError(f"`{command}` chooses its own stages. Leave out stage.")
    if plan.design.metric or plan.design.threshold is not None:
        raise InputError(
            f"sweep.metric and sweep.fail_if_slower are for a plain sweep, not for `{command}`."
        )
    if "sweep.budget" in plan.typed_keys:
        remedy = "Use --budget." if command == "tune" else "Leave it out, or give sweep.rounds."
        raise InputError(f"sweep.budget is for the comparisons of a plain sweep. {remedy}")


def window_seconds(plan: Plan, usual: float) -> float:
    seconds = plan.cells[0].config.measure.seconds
    return seconds if "measure.seconds" in plan.typed_keys else usual


def steady(config: TrialConfig, seconds: float) -> TrialConfig:
    """The same steps in a window of seconds, without what belongs to a whole training run."""
    return replace(
        config,
        measure=replace(config.measure, seconds=seconds, steps=None, epochs=None),
        schedule=ScheduleConfig.of("constant"),
        eval=EvalConfig(),
        checkpoint=CheckpointConfig(),
        weights=replace(config.weights, reset_epoch=True),
        plots={},
    )


def steady_notes(plan: Plan) -> list[str]:
    if not any(cell.config.measure.fixed_work for cell in plan.cells):
        return plan.notes
    note = "Windows of seconds replace measure.steps and measure.epochs, and nothing is evaluated."
    return [*plan.notes, note]


def at_stage(config: TrialConfig, stage: str) -> TrialConfig:
    if stage == "all":
        return config
    hooks = config.hooks if stage == "step" else HooksConfig()
    return replace(config, stage=stage, hooks=hooks, output=Part(), profile=False)


def as_check(config: TrialConfig) -> TrialConfig:
    config = at_stage(steady(config, config.measure.seconds), "check")
    on_one = replace(config.sagemaker, instance_count=1)
    return replace(config, parallel=ParallelConfig(), sagemaker=on_one)


def check_plan(plan: Plan) -> Plan:
    refuse_unused(plan, "check")
    if plan.cells[0].config.runs_script:
        raise InputError("`check` gives a loader probe images, which a script cannot take.")
    cells = [Cell.along(cell.axes, as_check(cell.config)) for cell in plan.cells]
    return replace(replanned(plan, cells, 1, compare=None, study="check"), verb="check")


def diagnosis_plan(plan: Plan, what_if: Sequence[dict[str, Any]], may_have_gpu: bool) -> Plan:
    refuse_unused(plan, "diagnose")
    if any(cell.config.world_size > 1 for cell in plan.cells):
        raise InputError(
            "`diagnose` measures one device. Leave out device.count, and give loader.workers the "
            "share of the cores that one device has."
        )
    if any(cell.config.is_text for cell in plan.cells):
        raise InputError(
            "`diagnose` times the step on one batch, and batches of text differ too much for that. "
            "A plain sweep shows the wait for data, and task=train,load the loader's own speed."
        )
    seconds = window_seconds(plan, _STAGE_SECONDS)
    cells = [
        Cell.along(cell.axes | {"stage": stage}, at_stage(_brief(cell.config, seconds), stage))
        for cell in plan.cells
        for stage in _stages(cell.config, may_have_gpu)
    ]
    design = {"overrides": without_credentials(plan.arguments, cells), "what_if": list(what_if)}
    planned = replanned(plan, cells, 1, compare=None, study="diagnose", **design)
    return replace(planned, notes=steady_notes(plan), verb="diagnose")


def _brief(config: TrialConfig, seconds: float) -> TrialConfig:
    """From slow storage, filling a large shuffle buffer would take longer than all the windows."""
    buffer = min(config.loader.shuffle_buffer, _SHUFFLE_BUFFER)
    return replace(steady(config, seconds), loader=replace(config.loader, shuffle_buffer=buffer))


def _stages(config: TrialConfig, may_have_gpu: bool) -> Iterator[str]:
    yield from ("all", "loader")
    if config.takes_steps:
        yield "step"
    if config.loader.is_users:
        yield "transforms"
    if config.runs_script:  # its files need not be its samples, so they are not read alone
        return
    on_gpu = may_have_gpu and config.may_use_gpu
    if on_gpu and config.builds_model and not config.loader.option.needs_gpu:
        yield "transfer"
    if not config.dataset.is_absent and not format_named(config.dataset.format).in_memory:
        yield from ("preprocess", "read-cold")
        if "cache" in config.data_source.option.reads:
            yield "read-warm"
