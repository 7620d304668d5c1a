"""A sweep as a zip of its files, less credentials, with a hash of each. It is untrusted input."""

import contextlib
import dataclasses
import errno
import hashlib
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.core.errors import InputError
from bench.core.files import check_format
from bench.core.journal import DamagedJournalError, JournalReader, Seals, without_secrets
from bench.core.secrets import Hider, cleaned, is_changed, secrets_in
from bench.core.spec import SPEC_FORMAT, TrialFolder
from bench.sweep.plan.hiding import hidden_override
from bench.sweep.store.create import write_trials
from bench.sweep.store.runs import RUNS, RUNS_FORMAT, Runs
from bench.sweep.store.sweep_folder import MANIFEST, SWEEP_FORMAT, SweepFolder

BUNDLE_FORMAT = 1
CONTENTS, KIND = "bundle.json", "bench-sweep"

Member = tuple[Path, Iterable[bytes]]
MOST_BYTES, MOST_FILES = 10**10, 500_000
# Of a file that is read whole.
_LARGEST_JSON = 10**8
_NAME = re.compile(
    r"(sweep|tracking|datasets/\d+)\.json"
    r"|trials/\d{4,5}/((spec|jobs)\.json|(attempt-\d+/)?(journal\.jsonl|log\.txt)|artifacts/.+)",
    re.ASCII | re.DOTALL,
)
_ID = re.compile(r"[0-9a-f]{32}")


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
    secrets = set(secrets_in(sweep.manifest.launcher))
    for trial in trials:
        spec = trial.read_spec()
        secrets.update(spec.secrets, spec.config.secrets())  # an earlier release knew fewer
        yield trial.spec, _as_json(spec.as_dict(), SPEC_FORMAT)
    hider = Hider(secrets)
    runs = dataclasses.replace(Runs.read(sweep), uri=None)
    manifest = dataclasses.asdict(sweep.manifest) | {
        "arguments": [hidden_override(word, hider) for word in sweep.manifest.arguments],
        "launcher": hider.content(sweep.manifest.launcher),
    }
    yield sweep.path / MANIFEST, _as_json(manifest, SWEEP_FORMAT)
    yield sweep.path / RUNS, _as_json(dataclasses.asdict(runs), RUNS_FORMAT)
    # The lists of a dataset's files stay behind: they are long, and may be private.
    for file in (*sweep.path.glob("datasets/[0-9]*.json"), *sweep.path.glob("trials/*/jobs.json")):
        yield file, cleaned(file, hider.facts)
    if with_results:
        for trial in trials:
            yield from _results(trial, trial.read_spec().hider(*secrets))


def _results(trial: TrialFolder, hider: Hider) -> Iterator[Member]:
    for attempt in (trial, *map(TrialFolder, sorted(trial.path.glob("attempt-*")))):
        if attempt.journal.exists():
            yield attempt.journal, _journal_lines(attempt.journal, hider)
        if attempt.log.exists():
            yield attempt.log, cleaned(attempt.log, hider.log)
    for file in sorted(trial.artifacts.rglob("*")):
        if file.is_file() and not file.is_symlink():
            yield file, cleaned(file, hider.data)


@contextlib.contextmanager
def public_artifacts(trial: TrialFolder) -> Iterator[Path]:
    """A folder of the trial's artifacts without credentials. The originals stay as they are."""
    hider = trial.read_spec().hider()
    with tempfile.TemporaryDirectory() as folder:
        for file in filter(Path.is_file, trial.artifacts.rglob("*")):
            target = Path(folder, file.relative_to(trial.artifacts))
            target.parent.mkdir(parents=True, exist_ok=True)
            if is_changed(file, hider.data):
                with target.open("wb") as written:
                    written.writelines(cleaned(file, hider.data))
            else:
                target.symlink_to(file.absolute())
        yield Path(folder)


def _journal_lines(path: Path, hider: Hider) -> Iterator[bytes]:
    try:
        JournalReader(path).read_through()
    except DamagedJournalError:
        yield from cleaned(path, hider.text)  # it stays damaged
        return
    seals = Seals()
    for line in JournalReader(path).lines():
        yield seals.line(without_secrets(line, hider))


def _as_json(content: dict[str, Any], version: int) -> list[bytes]:
    return [json.dumps({"format": version, **content}, indent=1).encode() + b"\n"]


class DamageError(Exception):
    """Its message can follow "The bundle is refused:"."""


def unpack(path: Path, folder: Path) -> SweepFolder:
    """Unpack into a new folder, which the caller removes on any error."""
    with _opened(path) as archive:
        for name, expected in _contents(archive, path).items():
            target, digest = folder / name, hashlib.sha256()
            target.parent.mkdir(parents=True, exist_ok=True)
            # zipfile gives no more than the size that was checked.
            with archive.open(name) as member, target.open("xb") as file:
                while chunk := member.read(1 << 20):
                    digest.update(chunk)
                    file.write(chunk)
            if digest.hexdigest() != expected:
                raise DamageError(f"{name} has been changed")
    sweep = SweepFolder(folder)
    with as_damage():
        _check(sweep)
    return sweep


@contextlib.contextmanager
def as_damage() -> Iterator[None]:
    """Files of the wrong shape can break their readers in any way."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise DamageError(f"its files are not as bench writes them ({error!r:.200})") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    # The later ones are for encrypted members, other compressions, and names that clash.
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        RuntimeError,
        FileExistsError,
        NotADirectoryError,
    ) as error:
        raise DamageError(f"it is damaged, or is no bundle ({error})") from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # a seek to before the file's start
            raise
        raise DamageError("it is damaged, and a part of it is missing") from None


def _contents(archive: zipfile.ZipFile, path: Path) -> dict[str, str]:
    members = archive.infolist()
    names = [member.filename for member in members]
    if CONTENTS not in names:
        raise DamageError(f"it has no {CONTENTS}, so `bench export` did not write it")
    if len(members) > MOST_FILES or sum(member.file_size for member in members) > MOST_BYTES:
        raise DamageError(f"it holds over {MOST_FILES} files or {MOST_BYTES // 10**9} GB")
    for member in members:
        name = member.filename
        is_inside = not {"", ".", ".."} & set(name.split("/")) and "\\" not in name
        if name != CONTENTS and not (_NAME.fullmatch(name) and is_inside):
            raise DamageError(f"{name!r} is no file of a sweep")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DamageError(f"{name} is compressed in another way than bench's")
        is_read_whole = name.endswith(".json") and "/artifacts/" not in name
        if is_read_whole and member.file_size > _LARGEST_JSON:
            raise DamageError(f"{name} is far too large")
    contents = json.loads(archive.read(CONTENTS))
    if not isinstance(contents, dict) or contents.get("kind") != KIND:
        raise DamageError("`bench export` did not write it")
    check_format(contents, BUNDLE_FORMAT, path)
    files = contents.get("files")
    if not isinstance(files, dict) or sorted([*files, CONTENTS]) != sorted(names):
        raise DamageError("files have been added to it or taken from it")
    return files


def _check(sweep: SweepFolder) -> None:
    """Whatever becomes part of a path, a query or a link must be as bench makes it."""
    try:
        manifest, runs = sweep.manifest, Runs.read(sweep)
        specs = [sweep.trial(index).read_spec() for index in sweep.indices]
    except InputError as error:
        raise DamageError(str(error).replace(f"{sweep.path}/", "").rstrip(".")) from None
    ids = runs.ids(sweep)
    sound = (
        specs
        and manifest.folder_name[0].isdigit()
        and all(_ID.fullmatch(name) for name in (*ids, manifest.rerun_of or manifest.key))
        and all(index is None or index in sweep.indices for index in ids.values())
        and isinstance(runs.experiment, str)
        and all(
            (spec.sweep_key, spec.index) == (manifest.key, index)
            and re.fullmatch(r"\.\./\.\./datasets/\d+\.json", spec.dataset_index)
            for index, spec in enumerate(specs)
        )
    )
    if not sound:
        raise DamageError("its IDs or trials do not belong together")
    write_trials(sweep, specs)
