"""What the `data` command says of a dataset."""

from typing import Any

from bench.data.index import DatasetIndex
from bench.data.splits import some_of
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
        "label_key": layout.label_key or None,
        "classes": index.classes,
        "splits": {
            name: {
                "samples": split.count,
                "files": len(split.files),
                "bytes": split.bytes,
                "folder": split.folder,
                "labelled": index.has_labels(split),
            }
            for name, split in index.splits.items()
        },
        "kinds": index.kinds,
        "ignored": index.ignored,
        "left_out": index.left_out,
        "damaged": [
            {key: getattr(damage, key) for key in ("split", "file", "problem", "record")}
            for damage in index.damaged
        ],
        "label_source": index.label_source,
        "notes": index.remarks.notes,
        "warnings": index.remarks.warnings,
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
        if split.folder not in ("", name):
            rows[name] += f", in {split.folder}"
        if index.classes and not split.labelled:
            rows[name] += ", unlabelled"
    if layout.has_known_samples and not layout.option.is_text:
        rows["classes"] = _classes(index.classes)
    if index.label_source:
        rows["labels"] = f"from {index.label_source}"
    if index.kinds:
        commonest = sorted(index.kinds.items(), key=lambda item: -item[1])
        rows[layout.content.name] = ", ".join(f"{count} {kind}" for kind, count in commonest)
    if index.ignored:
        rows["ignored"] = describe_ignored(index)
    if index.left_out:
        rows["left out"] = f"{index.left_out} damaged"
    blocks: list[Block] = [Table(("path", index.root), rows=list(rows.items()))]
    blocks += [Text(f"Warning: {warning}") for warning in index.remarks.warnings]
    blocks += [Text(f"Note: {note}") for note in index.remarks.notes]
    blocks += [Text(damage.describe(index.root)) for damage in index.damaged[:_MOST_DAMAGED]]
    if len(index.damaged) > _MOST_DAMAGED:
        more = len(index.damaged) - _MOST_DAMAGED
        blocks.append(Text(f"{more} more cannot be read; --json lists all."))
    if index.damaged:
        blocks.append(Text("Mend or remove what cannot be read, or add dataset.damaged=skip."))
    return Group(blocks)


def _classes(classes: list[str] | None) -> str:
    if not classes:
        return "unknown without dataset.survey=true" if classes is None else "none: unlabelled"
    return f"{len(classes)} ({some_of(classes, _MOST_CLASSES)})"
