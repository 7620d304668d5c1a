"""What the `data` command says of a dataset."""

from dataclasses import asdict
from typing import Any

from bench.data.index import DatasetIndex
from bench.host.memory import MB
from bench.report.document import Block, Group, Table, Text
from bench.report.numbers import counted
from bench.sweep.store.datasets import describe_ignored

_MOST_CLASSES, _MOST_DAMAGED = 6, 20


def dataset_json(index: DatasetIndex) -> dict[str, Any]:
    layout = index.layout
    return {
        "path": index.root,
        "format": layout.format,
        "gzip": layout.gzip,
        "image_key": layout.image_key,
        "label_key": layout.label_key,
        "classes": index.classes,
        "splits": {
            name: {"samples": split.count, "files": len(split.files), "bytes": split.bytes}
            for name, split in index.splits.items()
        },
        "kinds": index.kinds,
        "ignored": index.ignored,
        "left_out": index.left_out,
        "damaged": [asdict(damage) for damage in index.damaged],
    }


def dataset_summary(index: DatasetIndex) -> Block:
    layout = index.layout
    keys = ", ".join(filter(None, (layout.image_key, layout.label_key)))
    rows = {"format": layout.format}
    if layout.gzip:
        rows["format"] += ", gzipped"
    if keys:
        rows["format"] += f" (keys: {keys})"
    for name, split in index.splits.items():
        samples = "uncounted" if split.count is None else split.count
        files = counted(len(split.files), "file")
        rows[name] = f"{samples} samples in {files}, {split.bytes / MB:.1f} MB"
    rows["classes"] = _classes(index.classes)
    if index.kinds:
        commonest = sorted(index.kinds.items(), key=lambda item: -item[1])
        rows["images"] = ", ".join(f"{count} {kind}" for kind, count in commonest)
    if index.ignored:
        rows["ignored"] = describe_ignored(index)
    if index.left_out:
        rows["left out"] = f"{index.left_out} damaged"
    blocks: list[Block] = [Table(("path", index.root), rows=list(rows.items()))]
    blocks += [Text(damage.describe(index.root)) for damage in index.damaged[:_MOST_DAMAGED]]
    if len(index.damaged) > _MOST_DAMAGED:
        more = len(index.damaged) - _MOST_DAMAGED
        blocks.append(Text(f"{more} more are damaged; --json lists all."))
    return Group(blocks)


def _classes(classes: list[str] | None) -> str:
    if not classes:
        return "unknown without dataset.survey=true" if classes is None else "none: unlabelled"
    more = ", …" if len(classes) > _MOST_CLASSES else ""
    return f"{len(classes)} ({', '.join(classes[:_MOST_CLASSES])}{more})"
