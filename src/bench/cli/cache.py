"""`cache list` and `cache prune`."""

import argparse
import contextlib
import json
import re
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from bench.cli.output import print_fields
from bench.cli.parsing import command_parser
from bench.core.errors import InputError, choices_hint
from bench.data.cache_entries import Entry, entries, remove
from bench.host.folders import cache_root
from bench.host.memory import MB
from bench.report.console import print_document, say
from bench.report.document import Block, Items, Table, Text
from bench.sweep.store.lookup import all_sweeps

_SECONDS_IN = {"h": 3600, "d": 86400, "w": 7 * 86400}
_EXAMPLES = """\
examples:
  bench cache list
  bench cache prune                    copies of data that has changed since, and half-built ones
  bench cache prune --older-than 30d   also all that has not been used for 30 days
  bench cache prune --all --dry-run
"""


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    is_narrowed = options.names or options.older_than or options.all or options.dry_run
    if options.action == "list" and is_narrowed:
        raise InputError("`cache list` takes only --json. The rest is for `cache prune`.")
    age = _seconds(options.older_than) if options.older_than else None
    found = entries(set(_needed_by_unfinished_sweeps()), say)
    if options.action == "list":
        if options.json:
            total = sum(entry.bytes for entry in found)
            print_fields(path=str(cache_root()), bytes=total, entries=list(map(_as_json, found)))
        else:
            print_document(_listing(found))
        return 0
    removed: list[Entry] = []
    in_use: list[Entry] = []
    for entry in _chosen(found, options, age):
        is_removed = entry.state != "in use" and (options.dry_run or remove(entry))
        (removed if is_removed else in_use).append(entry)
    if options.json:
        print_fields(
            dry_run=options.dry_run,
            bytes=sum(entry.bytes for entry in removed),
            removed=list(map(_as_json, removed)),
            in_use=list(map(_as_json, in_use)),
        )
    else:
        print_document(_outcome(found, removed, in_use, options.dry_run))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("cache")
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.add_argument("action", choices=("list", "prune"), help="what to do")
    meaning = "prune: remove these entries, as `cache list` names them, and no others"
    parser.add_argument("names", nargs="*", metavar="NAME", help=meaning)
    meaning = "prune: also remove what has not been used for this long, as in 12h, 30d or 8w"
    parser.add_argument("--older-than", metavar="TIME", help=meaning)
    parser.add_argument("--all", action="store_true", help="prune: remove all that is not in use")
    parser.add_argument("--dry-run", action="store_true", help="prune: only say what would go")
    return parser


def _seconds(text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}\.?\d*) ?([hdw])", text.strip().lower(), re.ASCII)):
        raise InputError(f"--older-than {text} is no length of time. Write it as in 12h or 30d.")
    return float(found[1]) * _SECONDS_IN[found[2]]


def _needed_by_unfinished_sweeps() -> Iterator[Path]:
    """Of those in this folder. A cluster's jobs may still run, though their controller is gone."""
    for sweep in all_sweeps():
        with contextlib.suppress(InputError, OSError, ValueError, KeyError):
            # A sweep that was stopped has no jobs left, and `resume` makes its data again.
            unfinished = sweep.unfinished()
            if unfinished and (sweep.is_running() or not sweep.stop_file.exists()):
                for index in sweep.path.glob("datasets/*.json"):
                    yield Path(json.loads(index.read_bytes())["root"])
            for spec in sweep.cell_specs() if unfinished else ():
                yield from (Path(n.rpartition(":")[0]) for n in spec.config.factories().values())
                yield Path(spec.workdir)


def _chosen(found: list[Entry], options: argparse.Namespace, age: float | None) -> list[Entry]:
    if not options.names:
        oldest_kept = time.time() - age if age is not None else 0
        return [e for e in found if options.all or e.is_useless or e.last_used < oldest_kept]
    if options.all or options.older_than:
        raise InputError("Give either names, or --all or --older-than.")
    by_name = {entry.name: entry for entry in found}
    for name in options.names:
        if name not in by_name:
            hint = choices_hint(name, by_name) if by_name else "It is empty."
            raise InputError(f"The cache has no entry {name}. {hint}")
    return [by_name[name] for name in dict.fromkeys(options.names)]


def _listing(found: list[Entry]) -> Iterator[Block]:
    if not found:
        yield Text(f"The cache in {cache_root()} is empty.")
        return
    yield Text(f"The cache in {cache_root()} holds {_size(found)}.")
    yield from _tables(found)
    if useless := [entry for entry in found if entry.is_useless and not _is_small(entry)]:
        yield Text(
            f"To free the {_size(useless)} that no sweep can use: python -m bench cache prune"
        )


def _outcome(
    found: list[Entry], removed: list[Entry], in_use: list[Entry], is_dry_run: bool
) -> Iterator[Block]:
    left = [entry for entry in found if entry not in removed]
    if not removed:
        yield Text("There is nothing to remove.")
    else:
        yield Text(f"{'This would remove' if is_dry_run else 'Removed'} {_size(removed)}.")
    yield from _tables(removed, with_state=False)
    lines = [f"Kept {_size(in_use)} that a running or unfinished sweep uses."] if in_use else []
    if idle := [entry for entry in left if entry.state != "in use" and entry not in in_use]:
        lines.append(
            f"{_size(idle)} can still be used. --older-than 30d or --all removes that too."
        )
    yield Items(lines)


def _tables(found: list[Entry], with_state: bool = True) -> Iterator[Block]:
    """Indexes and checks are many and small, so they are only counted."""
    small = list(filter(_is_small, found))
    fixed = ("name", "size", "last used", "state")
    table = Table([*fixed, "what it is"], right=("size",), unwrapped=fixed)
    for entry in (entry for entry in found if not _is_small(entry)):
        used = f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d}"
        what = f"{entry.kind}, from {entry.source}" if entry.source else entry.kind
        table.add(entry.name, _size([entry]), used, entry.state, what)
    yield table if with_state else table.without("state")
    if small:
        yield Text(f"Small indexes and results of checks: {len(small)}, with {_size(small)}.")


def _is_small(entry: Entry) -> bool:
    return entry.kind in ("index", "check") and entry.bytes < MB


def _size(found: list[Entry]) -> str:
    megabytes = sum(entry.bytes for entry in found) / MB
    if megabytes >= 1000:
        return f"{megabytes / 1000:.1f} GB"
    if megabytes >= 1:
        return f"{megabytes:.0f} MB"
    return f"{1000 * megabytes:.0f} kB"


def _as_json(entry: Entry) -> dict[str, Any]:
    used = datetime.fromtimestamp(entry.last_used).astimezone().isoformat(timespec="seconds")
    return {
        "name": entry.name,
        "path": str(entry.path),
        "kind": entry.kind,
        "bytes": entry.bytes,
        "last_used": used,
        "state": entry.state,
        "source": entry.source,
    }
