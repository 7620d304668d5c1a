"""Reads what release 4d5c779 wrote, whose specs and option files name modules that have moved."""

import dataclasses
from typing import Any

from bench.core.config import TrialConfig
from bench.core.groups import gather_own_keys
from bench.core.options import Registry

# The start of an old name, and what it is now. The first that fits counts.
_MOVED = {
    "bench.data.datasets.folder:check": "bench.data.prepare:check_folder",
    "bench.data.datasets.folder:locate": "bench.data.prepare:locate_folder",
    "bench.data.datasets.sample:check": "bench.vision.datasets.generated:check_sample",
    "bench.data.datasets.sample:generate": "bench.vision.datasets.generated:sample",
    "bench.data.datasets.synthetic:check": "bench.vision.datasets.generated:check_synthetic",
    "bench.data.datasets.synthetic:generate": "bench.vision.datasets.generated:synthetic",
    "bench.data.datasets.": "bench.vision.datasets.",
    "bench.data.sources.channels:linked": "bench.data.sources.local:file_system_channel",
    "bench.data.sources.channels:piped": "bench.data.sources.pipe:pipe_channel",
    "bench.data.sources.channels:streamed": "bench.data.sources.local:fastfile_channel",
    "bench.data.sources.fastfile:": "bench.data.sources.s3:",
    "bench.data.sources.file:": "bench.data.sources.s3:",
    "bench.workloads.devices.auto:open_device": "bench.workload.devices:open_auto",
    "bench.workloads.devices.cpu:open_device": "bench.workload.devices:open_cpu",
    "bench.workloads.devices.cuda:open_device": "bench.workload.devices:open_cuda",
    "bench.workloads.devices.emulated:open_device": "bench.workload.devices:open_emulated",
    "bench.workloads.loaders.cached:batches": "bench.vision.loaders.pytorch_cpu:cached",
    "bench.workloads.loaders.custom:": "bench.workload.custom_loader:",
    "bench.workloads.loaders.": "bench.vision.loaders.",
    "bench.workloads.models.custom:build": "bench.workload.custom_parts:custom_model",
    "bench.workloads.models.": "bench.vision.models.",
    "bench.workloads.mxnet.models:": "bench.vision.models.gluon:",
    "bench.workloads.tensorflow.models:": "bench.vision.models.keras:",
    "bench.workloads.parts.optimizer:build": "bench.workload.custom_parts:custom_optimizer",
    "bench.workloads.parts.schedules:": "bench.workload.schedules:",
    "bench.workloads.": "bench.frameworks.",
}
# A spec of format 1 that lacks one of these means its default, and not the option's value.
_OFTEN_ABSENT = (
    *("evaluates", "needs_linux", "note", "opens_files"),
    *("readers", "tunable", "unchecked"),
)


def with_current_names(value: Any) -> Any:
    """An `impl`, or any part of one."""
    if isinstance(value, dict):
        return {key: with_current_names(inner) for key, inner in value.items()}
    if isinstance(value, str):
        for old, new in _MOVED.items():
            if value.startswith(old):
                return new + value.removeprefix(old)
    return value


def upgrade_spec(spec: dict[str, Any]) -> None:
    """From format 1 to format 2."""
    content = spec.get("config")
    if not isinstance(content, dict):
        return  # reading it says what is wrong
    for key, group in TrialConfig().groups().items():
        if stored := content.get(key):
            impl = with_current_names(stored.get("impl", {}))
            stored["impl"] = _as_changes(group.registry, stored.get("name", ""), impl)
    if "loader" in content:
        gather_own_keys(content["loader"])


def _as_changes(registry: Registry[Any], name: str, impl: dict[str, Any]) -> dict[str, Any]:
    """Format 1 holds every field. Format 2 names an option, and the fields that differ."""
    option = registry.name_by_entry(impl, preferred=name)
    named = {"option": option} if option and name else {}
    if impl.get("entries"):
        impl.pop("entry", None)
    usual = dataclasses.asdict(registry.resolve(named))
    blank = dataclasses.asdict(registry.kind())
    impl = {key: blank[key] for key in _OFTEN_ABSENT if key in blank} | impl
    if usual.get("keys"):  # a loader now reads the keys that it declares, without listing them
        declared = {item.name for item in dataclasses.fields(usual["keys"])}
        impl["reads"] = [key for key in impl["reads"] if key not in declared]
    if set(impl.get("reads", ())) < set(usual["reads"]):  # the option has gained keys since
        impl["reads"] = usual["reads"]
    return named | {key: value for key, value in impl.items() if usual.get(key, value) != value}
