"""The settings that `tune` may choose among for a script, which its first trial shows."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from bench.core.script import LOADER_ARGUMENTS
from bench.host.cores import cores_each
from bench.sweep.plan.planner import Cell, Plan
from bench.sweep.plan.search import Axis, Point
from bench.sweep.plan.space import workers_may_help

_OF_WORKERS = ("loader.prefetch", "loader.persistent_workers")
_DEFAULT_PREFETCH = 2


class ScriptSpace:
    """The first axis is the cells that the user swept, of which the first is the start."""

    def __init__(self, plan: Plan, kept: Collection[str]) -> None:
        self._cells = plan.cells
        self._fixed = {*kept, *(key for cell in plan.cells for key in cell.axes)}
        self.axes = [Axis("cell", range(len(plan.cells)), is_asked=True)]
        self.start: Point = (0,)
        self.notes: list[str] = []
        self._present: dict[str, Any] = {}
        # Settings differ in what an epoch's start costs, so it counts wherever epochs are short.
        self._counts_epoch_starts = True

    def learn(self, params: Mapping[str, Any], has_whole_epochs: bool) -> None:
        """From the start's first trial. It changes the axes and the start."""
        self._counts_epoch_starts = has_whole_epochs
        if "loader.pin_memory" not in params:
            self.notes.append("The script has no DataLoader, so only args.* could be searched.")
            return
        self._present = {key: params.get(key, _DEFAULT_PREFETCH) for key in LOADER_ARGUMENTS}
        workers, prefetch = self._present["loader.workers"], self._present["loader.prefetch"]
        cores = cores_each(params.get("script.processes", 1))
        # More workers than cores can still hide a store's latency.
        counts = {2**n for n in range(1, 11) if 2**n <= max(16, 2 * cores)} | {cores, workers}
        depths = {prefetch, *(depth for depth in (4, 8) if depth > prefetch)}
        own = [
            Axis(
                "loader.workers",
                sorted(counts),
                is_amount=True,
                goes_first=True,
                may_help=workers_may_help,
            ),
            Axis("loader.prefetch", sorted(depths), is_amount=True),
        ]
        # These two can gain even where the steps never wait for a batch.
        if has_whole_epochs:
            own.append(Axis("loader.persistent_workers", [False, True], is_asked=True))
        elif not self._present["loader.persistent_workers"]:
            self.notes.append(
                "loader.persistent_workers was not tried, since no window held a whole epoch. It "
                "saves starting the workers again for each."
            )
        if params.get("device.kind") == "cuda":
            own.append(Axis("loader.pin_memory", [False, True], is_asked=True))
        self.axes += [axis for axis in own if axis.key not in self._fixed]
        # Workers that start anew for each short epoch would lose, where lasting ones may win.
        first = self._present | ({} if workers else {"loader.persistent_workers": True})
        self.start = (0, *(first[axis.key] for axis in self.axes[1:]))

    def is_possible(self, point: Point) -> bool:
        """Without workers, their settings make no other cell."""
        values, first = self._values(point), self._values(self.start)
        return self._has_workers(point) or all(values.get(k) == first.get(k) for k in _OF_WORKERS)

    def cell(self, point: Point) -> Cell:
        base, changed = self._cells[point[0]], self._changed(point)
        config = copy.deepcopy(base.config)
        config.script.count_epoch_starts |= self._counts_epoch_starts
        for key, value in changed.items():
            name = key.removeprefix("loader.")
            if hasattr(config.loader, name):
                setattr(config.loader, name, value)
            else:
                config.loader.own_keys[name] = value
        own = {k: str(changed.get(k, self._present[k])).lower() for k in self._values(point)}
        return Cell.along(base.axes | own, config)

    def untried_across_epochs(self, tried: Collection[Point]) -> list[str]:
        return []

    def _values(self, point: Point) -> dict[str, Any]:
        return {axis.key: value for axis, value in zip(self.axes[1:], point[1:], strict=True)}

    def _changed(self, point: Point) -> dict[str, Any]:
        idle = () if self._has_workers(point) else _OF_WORKERS
        values = self._values(point).items()
        return {k: value for k, value in values if value != self._present[k] and k not in idle}

    def _has_workers(self, point: Point) -> bool:
        typed = self._cells[point[0]].config.loader.workers
        usual = self._present.get("loader.workers") if typed is None else typed
        return bool(self._values(point).get("loader.workers", usual))
