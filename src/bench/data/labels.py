"""Labels as datasets store them: whole numbers, text, or values in a sample's JSON."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from bench.core.formats import UnreadableError

# A class's number, its name, or None for a sample without a label.
Label = int | str | None

MOST_CLASSES = 1_000_000
# The keys and columns that are taken for the label unasked, the likeliest first.
_USUAL_KEYS = (
    *("label", "labels", "class", "cls", "class_id", "label_id", "class_label", "fine_label"),
    *("target", "category", "category_id", "class_name", "label_name"),
)
# Spreadsheets, pandas and NumPy write 3 as 3.0, 3,00 or 3.000000e+00. 3.000 may be thousands.
_WHOLE_NUMBER = re.compile(r"([-+]?\d{1,30})([.,](00?|0{4,}))?")
_WITH_EXPONENT = re.compile(r"[-+]?\d([.,]\d+)?[eE]\+0\d")


def label_from(value: Any) -> Label:
    """-1 stands for no label. A number that cannot be a class's own, such as an ID, is a name."""
    if isinstance(value, bytes):
        value = value.decode("utf-8-sig", "replace")
    if isinstance(value, str):
        value = value.strip()
        if number := _WHOLE_NUMBER.fullmatch(value):
            value = int(number[1])
        elif _WITH_EXPONENT.fullmatch(value):
            value = float(value.replace(",", "."))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and 0 <= value < MOST_CLASSES:
        return int(value)
    if not isinstance(value, (int, str)) or value in (-1, ""):
        return None
    return str(value)


def plain_key(key: str) -> str:
    return re.sub(r"[\s_-]+", "_", key.strip().casefold())


def usual_label_key(keys: Iterable[str]) -> str | None:
    by_plain = {plain_key(key): key for key in keys}
    return next((by_plain[key] for key in _USUAL_KEYS if key in by_plain), None)


def parsed_json(stored: bytes) -> Any:
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        raise UnreadableError("its JSON cannot be parsed") from None


def json_value(content: Any, key: str) -> Any:
    """Dots in the key lead into nested objects. None if there is no such value."""
    if isinstance(content, dict) and key in content:
        return content[key]
    for part in key.split("."):
        content = content.get(part) if isinstance(content, dict) else None
    return content


def label_keys_in(content: Any) -> list[str]:
    """The keys of a JSON object whose values could be labels."""
    if not isinstance(content, dict):
        return []
    return [key for key, value in content.items() if isinstance(value, (int, str))]


def mixed_labels(labels: Collection[int | str]) -> list[str]:
    """A warning if the labels look as a slip in one cell would leave them."""
    spellings: dict[str, str] = {}
    for label in sorted(map(str, labels)):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            return [
                f"{other!r} and {label!r} are read as two classes. If they are one, correct it."
            ]
    texts = sorted(str(label) for label in labels if not str(label).lstrip("-").isdigit())
    if not texts or len(texts) > len(labels) / 2:
        return []
    return [
        f"Some labels are numbers and others are not, such as {texts[0]!r}, so all are read as "
        "names and numbered afresh. If that one is a slip, correct it."
    ]


def numbered_classes(top_label: int) -> list[str]:
    """Names that sort as their numbers do."""
    return [f"{label:0{len(str(top_label))}d}" for label in range(top_label + 1)]


def named_classes(labels: Collection[int | str]) -> list[str]:
    """In the order of their labels: as text, or by value if all are numbers."""
    names = set(map(str, labels))
    if all(re.fullmatch(r"-?\d{1,30}", name, re.ASCII) for name in names):
        return sorted(names, key=int)
    return sorted(names)
