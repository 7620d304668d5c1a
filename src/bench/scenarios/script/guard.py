"""Prepares the file guard before a script starts, and restores the user's folders after it ends.

The guard itself runs inside the script: see `bench.watcher.files`.
"""

import json
import os
import shlex
import shutil
import stat
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from bench.core.events import Event, FilesWritten, Warned
from bench.watcher import commands, trackers
from bench.watcher.caches import find_caches
from bench.watcher.write_log import WriteLog

MAX_LISTED = 200
LARGE_BYTES = 200 * 10**6
# For each folder that is watched, so that a dataset does not use up the working folder's share.
SNAPSHOT_ENTRIES = 4000
_ENTRIES_PER_FOLDER = 1000
_NOT_WATCHED = {".git", "__pycache__", "node_modules", "site-packages"}
_TRACKERS = {"mlflow": "MLflow", "wandb": "Weights & Biases"}

# The size and mtime of each entry, or None for a subfolder.
Listing = dict[str, list[int] | None]


def prepare(folder: Path, workdir: Path, words: Sequence[str], ignored: Sequence[Path]) -> Path:
    """Call before the command `words` starts. Returns a folder to put first on its PATH."""
    folder, workdir = folder.resolve(), workdir.resolve()
    programs = folder / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    _write_stand_ins(programs, folder)

    skipped = {folder, *(path.resolve() for path in ignored), *map(Path, find_caches(str(workdir)))}
    snapshot: dict[str, Listing] = {}
    for root in (workdir, *_named_folders(workdir, words)):
        if str(root) not in snapshot and not any(root.is_relative_to(path) for path in skipped):
            snapshot |= _take_snapshot(root, skipped)
    state = {"workdir": str(workdir), "skipped": list(map(str, skipped)), "folders": snapshot}
    (folder / "snapshot.json").write_text(json.dumps(state))
    return programs


def put_away(folder: Path, destination: Path) -> list[Event]:
    """Move what the script wrote to `destination`. Call once all its processes are dead."""
    folder = folder.resolve()
    try:
        state = json.loads((folder / "snapshot.json").read_text())
    except (OSError, ValueError):  # `prepare` did not finish, so the script never started
        return []

    workdir = Path(state["workdir"])
    cleanup = _Cleanup(folder, workdir, destination)
    cleanup.run()
    changes = _unseen_changes(state, destination.resolve(), cleanup.left)
    cleanup.restore_mtimes(except_for={path.parent for path in changes})

    events: list[Event] = []
    if files := sorted(cleanup.files, key=lambda file: (file["action"] == "created", file["path"])):
        events.append(FilesWritten(files[:MAX_LISTED], more=max(0, len(files) - MAX_LISTED)))
    if cleanup.left:
        reason = next(iter(cleanup.left.values()))
        message = (
            f"{_some([_shown(path, workdir) for path in cleanup.left])} could not be moved to "
            f"{destination} ({reason}). Remove what the trial left, or a later one may "
            "resume from it."
        )
        events.append(Warned("files_left", message))
    if changes:
        names = [f"{_shown(path, workdir)} ({change})" for path, change in changes.items()]
        message = (
            "Files changed during the trial by a route that bench cannot guard, such as a "
            f"shell's > or another program: {_some(names)}. They were left as they are. If the "
            "command did this, point that output at a folder that you can spare."
        )
        events.append(Warned("files_changed", message))
    for library in sorted(cleanup.unguarded_libraries):
        message = (
            f"bench could not guard the files that this release of {library} writes in native "
            "code. Point the script's output at a folder that you can spare."
        )
        events.append(Warned("guard_incomplete", message))
    events += _large_writes(files) + _tracker_warnings(folder)

    with suppress(OSError):
        (folder / "snapshot.json").unlink()
    if not cleanup.left:
        for name in ("bin", "copies", trackers.FOLDER):
            shutil.rmtree(folder / name, ignore_errors=True)
        with suppress(OSError):
            (folder / "log").unlink()
    return events


def _write_stand_ins(programs: Path, folder: Path) -> None:
    # Importing the watcher by itself, without `site`, keeps each call quick.
    code = (
        "import sys; sys.path.append(sys.argv[1]); from watcher.commands import main; "
        "sys.exit(main(*sys.argv[2:]))"
    )
    package = str(Path(commands.__file__).parents[1])
    for name in commands.NAMES:
        command = shlex.join([sys.executable, "-I", "-S", "-c", code, package, str(folder), name])
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)


def _named_folders(workdir: Path, words: Sequence[str]) -> Iterator[Path]:
    """The folders that the arguments name, also as --output=folder."""
    for word in words[1:]:
        text = word.rpartition("=")[2]
        with suppress(OSError, ValueError, RuntimeError):  # a word need not be a valid path
            path = (workdir / Path(text).expanduser()).resolve()
            is_system = path.parts[1:2] in ((), ("dev",), ("proc",), ("sys",))
            if text and path.is_dir() and not is_system:
                yield path


def _list(folder: Path) -> Listing | None:
    """None if it has too many entries to check quickly."""
    with os.scandir(folder) as found:
        entries = list(islice(found, _ENTRIES_PER_FOLDER + 1))
    if len(entries) > _ENTRIES_PER_FOLDER:
        return None
    listing: Listing = {}
    for entry in entries:
        if entry.name in _NOT_WATCHED:
            continue
        with suppress(FileNotFoundError):
            if entry.is_dir(follow_symlinks=False):
                listing[entry.name] = None
            elif entry.is_symlink() or entry.is_file():
                info = entry.stat(follow_symlinks=False)
                listing[entry.name] = [info.st_size, info.st_mtime_ns]
    return listing


def _take_snapshot(root: Path, skipped: set[Path]) -> dict[str, Listing]:
    snapshot = {}
    pending = deque([root])
    remaining = SNAPSHOT_ENTRIES
    while pending and remaining > 0:
        folder = pending.popleft()
        try:
            listing = _list(folder)
        except OSError:
            continue
        if listing is None:
            remaining -= _ENTRIES_PER_FOLDER // 10  # it cost no stat calls
            continue
        is_environment = "pyvenv.cfg" in listing or "conda-meta" in listing
        if is_environment and folder != root:
            continue
        snapshot[str(folder)] = listing
        remaining -= len(listing) + 1
        subfolders = [folder / name for name in sorted(listing) if listing[name] is None]
        pending += [path for path in subfolders if path not in skipped]
    return snapshot


def _unseen_changes(
    state: dict[str, Any], destination: Path, left: dict[Path, str]
) -> dict[Path, str]:
    skipped = [destination, *map(Path, state["skipped"])]
    own_outputs = _own_output_files()
    changes = {}
    for folder, before in state["folders"].items():
        try:
            after = _list(Path(folder))
        except OSError:  # if it has vanished, the folder above it says so
            continue
        if after is None or after == before:
            continue
        for name in sorted(before.keys() | after.keys()):
            path = Path(folder, name)
            if name not in after:
                change = "removed"
            elif name not in before:
                change = "new"
            elif before[name] != after[name]:
                change = "changed"
            else:
                continue
            is_benchs = path in own_outputs or any(own.is_relative_to(path) for own in skipped)
            if not is_benchs and path not in left:
                changes[path] = change
    return dict(sorted(changes.items(), key=lambda item: item[1] == "new"))


def _own_output_files() -> set[Path]:
    """Where the output of this process and its ancestors goes, as with `bench ... > log.txt`."""
    paths = set()
    process = str(os.getpid())
    with suppress(OSError):
        while process != "0":
            paths |= {Path(f"/proc/{process}/fd/{number}").readlink() for number in (1, 2)}
            process = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1]
    return paths


class _Cleanup:
    """Undoes what the log records. `files` lists it, and `left` has what could not be moved."""

    def __init__(self, folder: Path, workdir: Path, destination: Path) -> None:
        self._folder, self._workdir, self._destination = folder, workdir, destination
        self._mtimes: dict[str, int] = {}
        self.files: list[dict[str, Any]] = []
        self.left: dict[Path, str] = {}
        self.unguarded_libraries: set[str] = set()

    def run(self) -> None:
        if not (self._folder / "log").exists():
            return
        try:
            log = WriteLog(str(self._folder))
            log.catch_up()
        except OSError as error:
            self.left[self._folder / "log"] = str(error.strerror)
            return
        self._mtimes, self.unguarded_libraries = log.folder_mtimes, log.unguarded_libraries
        # Those inside a copied folder come first, before that is moved.
        for path, actual in sorted(
            log.replaced.items(), key=lambda item: not self._is_copy(item[0])
        ):
            with self._noting_failure(Path(path)):
                is_new = log.is_created(path) or self._is_copy(path)
                self._put_away_replaced(Path(path), actual, is_new)
        for path, is_temporary in sorted(log.created.items()):
            with self._noting_failure(Path(path)):
                if not os.path.lexists(path):
                    continue
                if is_temporary:
                    _delete(Path(path))
                else:
                    self._move(Path(path), Path(path), "created")

    @contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.left[path] = error.strerror or "copying failed"

    def _is_copy(self, path: str) -> bool:
        return Path(path).is_relative_to(self._folder)

    def _put_away_replaced(self, path: Path, actual: str | None, is_new: bool) -> None:
        if actual is None or not os.path.lexists(actual):
            if os.path.lexists(path) and not _is_folder(path):
                self._note(path, "removed", path)
        elif not self._is_copy(actual):  # a large old file under another name
            self._note(path, "created" if is_new else "overwritten", Path(actual), is_written=False)
            if is_new and path.lstat().st_size == 0:
                path.unlink()
        elif not os.path.lexists(path) or _signature(path) != _signature(Path(actual)):
            self._move(Path(actual), path, "overwritten")

    def _note(self, path: Path, action: str, content: Path, is_written: bool = True) -> None:
        size = content.lstat().st_size if is_written else 0
        self.files.append({"path": _shown(path, self._workdir), "action": action, "bytes": size})

    def _move(self, source: Path, path: Path, action: str) -> None:
        """Move `source`, which the script knows as `path`."""
        if _is_folder(source):
            _allow_changes(source)
            for folder, subfolders, names in os.walk(source):
                for name in names + subfolders:
                    file = Path(folder, name)
                    if not _is_folder(file):
                        self._note(path / file.relative_to(source), "created", file)
            prefix = f"{_shown(path, self._workdir)}/"
            if not any(file["path"].startswith(prefix) for file in reversed(self.files)):
                self._note(path, action, source, is_written=False)
        else:
            self._note(path, action, source)

        if path.is_relative_to(self._workdir):
            target = self._destination / path.relative_to(self._workdir)
        else:
            target = self._destination / "_elsewhere" / path.relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        while os.path.lexists(target):  # from an earlier attempt at the trial
            target = target.with_name(f"{target.name}~")
        shutil.move(source, target, copy_function=_copy_unless_special)

    def restore_mtimes(self, except_for: set[Path]) -> None:
        """A script may choose the run to resume by the time of its folder."""
        for folder, mtime in self._mtimes.items():
            with suppress(OSError):
                info = Path(folder).stat()
                is_shared = info.st_mode & stat.S_ISVTX  # as /tmp is
                if not is_shared and Path(folder) not in except_for:
                    os.utime(folder, ns=(info.st_atime_ns, mtime))


def _is_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def _signature(path: Path) -> tuple[int, int, int]:
    """The same for a file and for a copy that was opened for writing but only read."""
    info = path.lstat()
    return info.st_mode, info.st_size, info.st_mtime_ns


def _allow_changes(folder: Path) -> None:
    """The script may have made its new folders read-only."""
    with suppress(OSError):
        mode = folder.stat().st_mode
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            folder.chmod(mode | stat.S_IRWXU)
        for path in folder.iterdir():
            if _is_folder(path):
                _allow_changes(path)


def _delete(path: Path) -> None:
    if _is_folder(path):
        _allow_changes(path)
        shutil.rmtree(path)
    else:
        path.unlink()


def _copy_unless_special(source: str, target: str) -> None:
    if Path(source).is_file():
        shutil.copy2(source, target)


def _shown(path: Path, workdir: Path) -> str:
    if path.is_relative_to(workdir):
        path = path.relative_to(workdir)
    return os.fsencode(path).decode(errors="replace")


def _some(names: list[str]) -> str:
    if len(names) > 5:
        return f"{', '.join(names[:5])} and {len(names) - 5} more"
    return ", ".join(names)


def _large_writes(files: list[dict[str, Any]]) -> list[Event]:
    created = [file for file in files if file["action"] == "created"]
    total = sum(file["bytes"] for file in created)
    if total <= LARGE_BYTES:
        return []
    largest = max(created, key=lambda file: file["bytes"])
    message = (
        f"The script created {total / 1e6:,.0f} MB of files, such as {largest['path']}, which "
        "every trial writes and keeps again. If that is a download or a cache, run the script "
        "once on its own first."
    )
    return [Warned("large_writes", message)]


def _tracker_warnings(folder: Path) -> list[Event]:
    marks = folder / trackers.FOLDER
    used = [name for key, name in _TRACKERS.items() if os.path.lexists(marks / f"{key}.used")]
    if not used:
        return []
    message = (
        f"The script's logging to {' and '.join(used)} was kept out of your project, so its cost "
        "here is not the real one. To measure that too, set script.guard=false."
    )
    return [Warned("tracker_redirected", message)]
