"""The settings that `tune` may choose among, and the cell of each."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from bench.core.config import TrialConfig
from bench.core.files import S3
from bench.core.formats import format_named
from bench.core.groups import LoaderConfig
from bench.core.options import LOADERS
from bench.data.index import DatasetIndex
from bench.host.cores import cores_each, default_workers, whole_cores
from bench.sweep.plan.notes import builtin_groups
from bench.sweep.plan.planner import Cell, Plan
from bench.sweep.plan.search import Axis, Point
from bench.sweep.plan.studies import replanned

KEYS = ("loader", "dataset.format", "loader.workers", "loader.prefetch")
# Each other format is a copy, and one of raw pixels is some five times as large.
MOST_CONVERTED_BYTES = 10**9
# Of the cores.
_FULL = 0.9
# The endings of keys that matter only when an epoch starts.
_ACROSS_EPOCHS = ("persistent_workers", "persistent")
_FORMATS = ("files", "tfrecord-raw", "webdataset", "tfrecord")


class Space:
    """The first axis is the cells that the user swept, of which the first is the start."""

    def __init__(
        self,
        plan: Plan,
        dataset: DatasetIndex,
        kept: Collection[str],
        skip_reason: Callable[[TrialConfig], str | None],
    ) -> None:
        self._cells, self._skip_reason, self._dataset = plan.cells, skip_reason, dataset
        first = plan.cells[0]
        self._loaders = {g.name: g for g in builtin_groups("loader") if LOADERS[g.name].tunable}
        self._asked = {key for cell in plan.cells for key in cell.axes}
        self.notes: list[str] = []
        own = [
            axis for axis in self._own_axes(first.config) if axis.key not in (*self._asked, *kept)
        ]
        self._of_libraries: dict[str, Point] = {}
        self._may_convert = any(a.key == "dataset.format" and len(a.values) > 1 for a in own)
        self._across_epochs = _differing_across_epochs(plan.cells)
        asked = Axis("cell", range(len(plan.cells)), is_asked=True, may_help=self._cell_may_help)
        self.axes = [asked, *own]
        present = self._present(first.config)
        self.start: Point = (0, *(present[axis.key] for axis in own))

    def is_possible(self, point: Point) -> bool:
        config, base = self.cell(point).config, self._cells[point[0]].config
        # The user's loader was written for the format that it has.
        formats = (self._present(each)["dataset.format"] for each in (config, base))
        keeps_format = len(set(formats)) == 1
        if config.loader.formats:
            # It brings its own format, so points that differ only in that are one cell.
            first = self._of_libraries.setdefault(self.cell(point).label, point)
            if first != point or not (keeps_format or self._may_convert):
                return False
        return (keeps_format or not config.loader.is_opaque) and not self._skip_reason(config)

    def cell(self, point: Point) -> Cell:
        base, own = self._cells[point[0]], dict(zip((a.key for a in self.axes), point, strict=True))
        del own["cell"]
        config, present = copy.deepcopy(base.config), self._present(base.config)
        changed = {key: value for key, value in own.items() if value != present[key]}
        if "loader" in changed:
            new, old = (
                self._loaders.get(changed["loader"], self._cells[0].config.loader),
                config.loader,
            )
            assert isinstance(new, LoaderConfig)
            shared = {key: getattr(old, key) for key in ("workers", "prefetch", "shuffle_buffer")}
            config.loader = replace(new, **shared)
            # A library brings its own format.
            if new.formats:
                changed["dataset.format"] = new.formats[0]
            if new.formats and "dataset.format" in own:
                own["dataset.format"] = new.formats[0]
        if format := changed.get("dataset.format"):
            config.dataset.format = format
            if not format_named(format).sharded:
                config.dataset.shard_size, config.dataset.gzip = None, None
        config.loader.workers = changed.get("loader.workers", config.loader.workers)
        config.loader.prefetch = changed.get("loader.prefetch", config.loader.prefetch)
        return Cell.along(base.axes | {key: str(value) for key, value in own.items()}, config)

    def untried_across_epochs(self, tried: Collection[Point]) -> list[str]:
        """The keys that were left as they are, since no window saw an epoch start."""
        if any(point[0] in self._across_epochs for point in tried):
            return []
        keys = (key for number in self._across_epochs for key in self._cells[number].axes)
        return sorted({key for key in keys if key.endswith(_ACROSS_EPOCHS)})

    def _cell_may_help(self, metrics: Mapping[str, float], now: int, other: int) -> bool:
        return other not in self._across_epochs or metrics.get("epochs_started") != 0

    def _present(self, config: TrialConfig) -> dict[str, object]:
        workers = config.loader.workers
        workers = default_workers(config.device.count) if workers is None else workers
        format = config.dataset.format or self._dataset.layout.format
        values = config.loader.name, format, workers, config.loader.prefetch
        return dict(zip(KEYS, values, strict=True))

    def _own_axes(self, config: TrialConfig) -> list[Axis]:
        loader, format, workers, prefetch = self._present(config).values()
        may_change = self._dataset.layout.has_known_samples and not config.has_own_python
        loaders = list(self._loaders) if may_change and not config.is_text else []
        cores = cores_each(config.device.count)
        # More workers than cores can still hide a store's latency.
        counts = {2**n for n in range(11) if 2**n <= max(16, 2 * cores)} | {cores, workers}
        depths = {prefetch, *(depth for depth in (4, 8) if depth > config.loader.batches_ahead)}
        formats = list(dict.fromkeys([format, *self._formats(config)]))
        # Against slow storage, shards take one trial, where workers take several ever longer ones.
        # A loader comes later, since it has to be imported.
        return [
            Axis("dataset.format", formats, goes_first=True, may_help=_format_may_help),
            Axis(
                "loader.workers",
                sorted(counts),
                is_amount=True,
                goes_first=True,
                may_help=workers_may_help,
            ),
            Axis("loader", list(dict.fromkeys([loader, *loaders]))),
            Axis("loader.prefetch", sorted(depths), is_amount=True),
        ]

    def _formats(self, config: TrialConfig) -> tuple[str, ...]:
        dataset = self._dataset
        if config.is_text:
            return ()
        if not dataset.layout.is_read_as_it_goes or not dataset.layout.has_known_samples:
            return ()
        is_remote = dataset.root.startswith(S3) or config.data_source.option.stage
        if is_remote or dataset.bytes > MOST_CONVERTED_BYTES:
            if "dataset.format" not in self._asked:
                why = "be uploaded" if is_remote else f"take {dataset.bytes / 1e9:.1f} GB or more"
                self.notes.append(
                    f"Other formats were not tried, since each would {why}. To try some, list "
                    f"them: dataset.format={dataset.layout.format},OTHER."
                )
            return ()
        return _FORMATS


def without_emulated_batch_sizes(plan: Plan) -> Plan:
    """An emulated step takes as long for any batch, so the largest would always win."""
    sizes: dict[float | None, int] = {}
    cells = []
    for cell in plan.cells:
        config = cell.config
        if config.emulates_device:
            first = sizes.setdefault(config.device.step_ms, config.batch_size)
            if config.batch_size != first:
                continue
        cells.append(cell)
    if len(cells) == len(plan.cells):
        return plan
    note = (
        "Other batch sizes were not tried, since an emulated step takes device.step_ms whatever "
        "the batch size. Tune batch_size on the real device."
    )
    return replace(replanned(plan, cells, plan.settings.sweep.rounds), notes=[*plan.notes, note])


def _differing_across_epochs(cells: list[Cell]) -> set[int]:
    """The cells that within an epoch do just what an earlier one does."""
    seen, found = [], set()
    for number, cell in enumerate(cells):
        within = {key: text for key, text in cell.axes.items() if not key.endswith(_ACROSS_EPOCHS)}
        if within != cell.axes and within in seen:
            found.add(number)
        seen.append(within)
    return found


def workers_may_help(metrics: Mapping[str, float], now: int, other: int) -> bool:
    """More need an idle core, and fewer help only where they are in each other's way."""
    cores = whole_cores()
    is_full = metrics.get("trial_cores", 0.0) > _FULL * cores
    return not is_full if other > now else is_full and now >= cores and other > cores // 2


def _format_may_help(metrics: Mapping[str, float], now: str, other: str) -> bool:
    """Raw pixels spare the workers their decoding, and shards spare them their waits for reads."""
    could_use = min(max(1, metrics["workers"]), whole_cores())
    busy = metrics.get("trial_cores", 0.0) / could_use
    return busy > 0.5 if other == "tfrecord-raw" else busy < _FULL or now == "tfrecord-raw"
