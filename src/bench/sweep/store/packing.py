"""Writes a sweep as a bundle: a zip of its files, less credentials, with a hash of each."""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.core.journal import DamagedJournalError, JournalReader, Seals, without_secrets
from bench.core.secrets import Hider
from bench.core.spec import SPEC_FORMAT, TrialFolder
from bench.sweep.store.runs import RUNS, RUNS_FORMAT, Runs
from bench.sweep.store.sweep_folder import MANIFEST, SWEEP_FORMAT, SweepFolder

BUNDLE_FORMAT = 1
CONTENTS, KIND = "bundle.json", "bench-sweep"

Member = tuple[Path, Iterable[bytes]]


def pack(sweep: SweepFolder, path: Path, with_results: bool = True) -> None:
    """Without results, it leaves out journals, logs and artifacts, which MLflow has by trial."""
    hashes = {}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file, chunks in _members(sweep, with_results):
            name, digest = file.relative_to(sweep.path).as_posix(), hashlib.sha256()
            with archive.open(name, "w", force_zip64=True) as member:
                for chunk in chunks:
                    digest.update(chunk)
                    member.write(chunk)
            hashes[name] = digest.hexdigest()
        contents = {"format": BUNDLE_FORMAT, "kind": KIND, "files": hashes}
        archive.writestr(CONTENTS, json.dumps(contents, indent=1))


def _members(sweep: SweepFolder, with_results: bool) -> Iterator[Member]:
    trials = [sweep.trial(index) for index in sweep.indices]
    secrets: set[str] = set()
    for trial in trials:
        spec = trial.read_spec()
        secrets.update(spec.secrets)
        yield trial.spec, _as_json(Hider().content(spec.as_dict()), SPEC_FORMAT)
    hider = Hider(secrets)
    runs = dataclasses.replace(Runs.read(sweep), uri=None)
    manifest = hider.content(dataclasses.asdict(sweep.manifest))
    yield sweep.path / MANIFEST, _as_json(manifest, SWEEP_FORMAT)
    yield sweep.path / RUNS, _as_json(dataclasses.asdict(runs), RUNS_FORMAT)
    # The lists of a dataset's files stay behind: they are long, and may be private.
    for file in (*sweep.path.glob("datasets/[0-9]*.json"), *sweep.path.glob("trials/*/jobs.json")):
        yield file, hider.lines(file)
    if with_results:
        for trial in trials:
            yield from _results(trial, hider)


def _results(trial: TrialFolder, hider: Hider) -> Iterator[Member]:
    for attempt in (trial, *map(TrialFolder, sorted(trial.path.glob("attempt-*")))):
        if attempt.journal.exists():
            yield attempt.journal, _journal_lines(attempt.journal, hider)
        if attempt.log.exists():
            yield attempt.log, hider.lines(attempt.log)
    for file in sorted(trial.artifacts.rglob("*")):
        if file.is_file() and not file.is_symlink():
            yield file, hider.lines(file)


def _journal_lines(path: Path, hider: Hider) -> Iterator[bytes]:
    try:
        JournalReader(path).read_through()
    except DamagedJournalError:
        yield from hider.lines(path)  # it stays damaged
        return
    seals = Seals()
    for line in JournalReader(path).lines():
        yield seals.line(without_secrets(line, hider))


def _as_json(content: dict[str, Any], version: int) -> list[bytes]:
    return [json.dumps({"format": version, **content}, indent=1).encode() + b"\n"]
