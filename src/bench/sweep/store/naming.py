"""A sweep's name in lists, reports and MLflow."""

import re
from collections.abc import Sequence

from bench.analysis.names import LABEL, NUMBER, CellName, names_of, shortened
from bench.core.spec import TrialSpec
from bench.sweep.plan.script import script_name
from bench.sweep.store.runs import SHORT_ID
from bench.sweep.store.sweep_folder import Manifest

_LONGEST_GIVEN, _LONGEST_MADE = 100, 48
_MOST_KEYS = 3


def sweep_name(manifest: Manifest, cells: Sequence[TrialSpec]) -> str:
    """`sweep.name`, or else one made from what it varied. `cells` has a public spec of each."""
    if manifest.name:
        return shortened(" ".join(manifest.name.split()), _LONGEST_GIVEN)
    if manifest.rerun_of:
        return f"rerun of {manifest.rerun_of[:SHORT_ID]}"
    for word in manifest.arguments:
        if experiment := re.fullmatch(r"\+*experiment=([\w./-]+)", word):
            return shortened(_after_verb(manifest, experiment[1]), _LONGEST_MADE)
    config = cells[0].config
    # A study chooses its own cells, so they say nothing of what was asked.
    is_study = cells[0].design.kind.findings and cells[0].design.kind.is_timed
    names = list(names_of(cells).values())
    varied = _varied(names) if len(cells) > 1 and not is_study else ""
    if config.runs_script:
        subject = " ".join(filter(None, [script_name(config), varied or config.label]))
    elif is_study:
        subject = config.loader.name
        if config.has_model:
            subject = f"{config.model.name} with {subject}"
    else:
        subject = varied or str(names[0])
    return shortened(_after_verb(manifest, subject), _LONGEST_MADE)


def _after_verb(manifest: Manifest, subject: str) -> str:
    return subject if manifest.verb == "-m" else f"{manifest.verb} {subject}"


def _varied(names: list[CellName]) -> str:
    """A lone key with its values, if they are short, and else the keys."""
    first = names[0]
    keys = list(first.columns)
    if len(keys) == 1 and keys != [NUMBER]:
        values = " vs ".join(dict.fromkeys(name.columns[keys[0]] or "unset" for name in names))
        key = keys[0].rpartition(".")[2]
        if len(text := values if key == LABEL else f"{key}: {values}") <= _LONGEST_MADE - 8:
            return text
    parts = [key.rpartition(".")[2] for key in (*first.columns, *first.settings) if key != NUMBER]
    if len(parts) > _MOST_KEYS:
        parts[_MOST_KEYS:] = [f"{len(parts) - _MOST_KEYS} more"]
    return " × ".join(parts)
