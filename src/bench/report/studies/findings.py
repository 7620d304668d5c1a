from dataclasses import dataclass, field
from typing import Any

from rich.table import Table


@dataclass
class Findings:
    """What a study adds to a sweep's result, wherever that is shown."""

    # In place of the sweep's answer, if there are any.
    sentences: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    # By title. If there are any, they stand in place of the tables that compare cells.
    tables: dict[str, Table] = field(default_factory=dict)
    # Each is a heading and its lines.
    lists: dict[str, list[str]] = field(default_factory=dict)
    # Each is a reason and a command.
    commands: list[tuple[str, str]] = field(default_factory=list)
    content: dict[str, Any] = field(default_factory=dict)
