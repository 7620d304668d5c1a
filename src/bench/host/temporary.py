"""Temporary folders that outlast no process for long, even one that was killed.

Each is locked while its owner lives. Whoever next looks in its parent removes it if it is not.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

_OPENING = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def held_folder(parent: Path, label: str = "") -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    living(parent)
    with contextlib.ExitStack() as stack:
        path = None
        # Until it is locked, another process may take it for abandoned.
        while path is None or not path.exists():
            path = Path(tempfile.mkdtemp(prefix=f"{_prefix()}{label}-", dir=parent))
            with contextlib.suppress(OSError):
                stack.callback(os.close, descriptor := os.open(path, _OPENING))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


def living(parent: Path) -> list[str]:
    """Remove the abandoned ones, and return the labels of the rest."""
    labels = []
    for path in parent.glob(f"{_prefix()}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(path, _OPENING))
            if is_locked(descriptor):
                labels.append(path.name.removeprefix(_prefix()).rpartition("-")[0])
            else:
                shutil.rmtree(path, ignore_errors=True)
    return labels


def is_locked(descriptor: int) -> bool:
    """Raises OSError on a file system without locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextlib.contextmanager
def own_temporary_files() -> Iterator[None]:
    """Keep all of this process's in one held folder, those of its libraries too."""
    before = tempfile.tempdir
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            tempfile.tempdir = str(stack.enter_context(held_folder(temporary_root())))
        try:
            yield
        finally:
            tempfile.tempdir = before


def temporary_root() -> Path:
    """`tempfile` would write a file to find it, which a kill can leave behind."""
    chosen = Path(os.environ.get("TMPDIR") or "/tmp")
    return chosen.absolute() if chosen.is_dir() else Path("/tmp")


def host_mark() -> str:
    """A shared file system may not show one host the locks of another."""
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"


def _prefix() -> str:
    return f".bench-{host_mark()}-"
