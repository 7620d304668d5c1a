"""What `check`, `diagnose` and `tune` found, in words, tables and JSON."""

from dataclasses import dataclass, field
from typing import Any

from bench.analysis.sweep import SweepResult
from bench.core.code import load_function
from bench.report.document import Command, Items, Table


@dataclass
class Findings:
    """What a study adds to a sweep's result, wherever that is shown."""

    # If there are any, they replace the sweep's answer.
    sentences: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    # By title. If there are any, they replace the tables that compare cells.
    tables: dict[str, Table] = field(default_factory=dict)
    # What the terminal shows only with --details: the titles of tables, and further limits.
    detailed_tables: set[str] = field(default_factory=set)
    detailed_limits: list[str] = field(default_factory=list)
    lists: list[Items] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    # Further keys of the sweep's JSON.
    content: dict[str, Any] = field(default_factory=dict)
    # Whether fresh rounds confirmed a faster setting.
    has_winner: bool = False
    # Whether the command should fail, even if every trial finished.
    has_fault: bool = False


def findings_of(result: SweepResult) -> Findings:
    from bench.report.studies.check import add_prior_check

    found = Findings()
    if result.study.findings:
        found = load_function(result.study.findings)(result)
    if result.study.is_timed:
        add_prior_check(found, result)
    return found
