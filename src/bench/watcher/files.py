"""Sends Python's own file functions through the overlay, so that old files stay as they are."""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import native_writers
from .overlay import Overlay, error

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_READ_MODES = frozenset(("r", "rb", "rt", "br", "tr"))
_SUPPORT_SETS = (
    os.supports_dir_fd,
    os.supports_fd,
    os.supports_follow_symlinks,
    os.supports_effective_ids,
)

_is_installed = False


def install(folder: str) -> None:
    """Guard this process. `folder` is shared by all the processes of a trial."""
    global _is_installed
    if _is_installed:
        return
    os.makedirs(folder, exist_ok=True)
    overlay = Overlay(folder)
    _is_installed = True

    wrappers = {**_readers(overlay), **_listers(overlay), **_writers(overlay)}
    replacements = {}
    for name, wrapper in wrappers.items():
        original = getattr(os, name)
        replacements[original] = _as_builtin(wrapper, original, "os")
        setattr(os, name, replacements[original])
        for supported in _SUPPORT_SETS:
            if original in supported:
                supported.add(replacements[original])

    guarded_open = _as_builtin(_guarded_open(overlay, wrappers["open"]), io.open, "io")
    replacements[io.open] = guarded_open
    builtins.open = io.open = guarded_open
    io.FileIO = _guarded_file_io(wrappers["open"])  # type: ignore[misc]
    _replace_early_references(replacements)
    native_writers.install(overlay)


class _Builtin:
    """Like a built-in function, it does not bind as a method, and is pickled by name."""

    __name__: str

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<guarded function {self.__name__}>"


def _as_builtin(wrapper: Callable[..., Any], original: Any, module: str) -> Any:
    # A class for each function saves a Python frame in every call.
    members = {"__call__": staticmethod(wrapper), "__module__": module, "__doc__": original.__doc__}
    function = type(original.__name__, (_Builtin,), members)()
    function.__name__ = function.__qualname__ = original.__name__
    function.__wrapped__ = original
    return function


def _replace_early_references(replacements: dict[Any, Any]) -> None:
    """A .pth file may have imported modules that keep their own references to the functions."""
    holders = [sys.modules.get(name) for name in ("tarfile", "bz2", "tokenize")]
    holders.append(getattr(sys.modules.get("pathlib"), "_NormalAccessor", None))
    holders.append(getattr(sys.modules.get("glob"), "_StringGlobber", None))
    for holder in filter(None, holders):
        for name in list(vars(holder)):
            value = getattr(holder, name)
            if isinstance(value, type(len)) and value in replacements:
                setattr(holder, name, replacements[value])


def _is_called_by_tempfile() -> bool:
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_globals.get("__name__") == "tempfile"


def _guarded_open(overlay: Overlay, os_open: Callable[..., int]) -> Callable[..., Any]:
    original, may_differ = io.open, overlay.may_differ

    def guarded_opener(path: Any, flags: int) -> int:
        return os_open(path, flags, 0o666)

    def open(
        file: Any,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        closefd: bool = True,
        opener: Any = None,
    ) -> Any:
        # An opener keeps the file's `name`. The script's own opener will call `os.open`.
        if opener is None and (mode not in _READ_MODES or may_differ(file)):
            opener = guarded_opener
        return original(file, mode, buffering, encoding, errors, newline, closefd, opener)

    return open


def _guarded_file_io(os_open: Callable[..., int]) -> Any:
    original: Any = io.FileIO

    def guarded_opener(path: Any, flags: int) -> int:
        return os_open(path, flags, 0o666)

    class Meta(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(original if cls is FileIO else cls, instance)

    class FileIO(original, metaclass=Meta):  # type: ignore[misc]
        def __init__(
            self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None
        ) -> None:
            super().__init__(file, mode, closefd, opener or guarded_opener)

    FileIO.__module__, FileIO.__qualname__ = "io", "FileIO"
    return FileIO


def _readers(overlay: Overlay) -> dict[str, Callable[..., Any]]:
    may_differ = overlay.may_differ

    def reader(name: str, follows: bool) -> Callable[..., Any]:
        original = getattr(os, name)

        def read(path: Any, *args: Any, **options: Any) -> Any:
            if may_differ(path):
                follow = options.get("follow_symlinks", follows)
                path = overlay.path_to_read(path, options.get("dir_fd"), follow)
            return original(path, *args, **options)

        return read

    names = [name for name in ("stat", "chdir", "getxattr") if hasattr(os, name)]
    wrappers = {name: reader(name, follows=True) for name in names}
    wrappers.update({name: reader(name, follows=False) for name in ("lstat", "readlink")})
    check_access = reader("access", follows=True)

    def access(path: Any, mode: int, **options: Any) -> Any:
        try:
            return check_access(path, mode, **options)
        except OSError:
            return False

    wrappers["access"] = access
    if hasattr(os, "listxattr"):
        list_attributes = reader("listxattr", follows=True)
        wrappers["listxattr"] = lambda path=".", **options: list_attributes(path, **options)
    return wrappers


class _DirEntry:
    """An entry of `os.scandir` whose file is elsewhere."""

    def __init__(self, folder: Any, name: Any, full_path: str) -> None:
        self.name = name
        self.path = name if isinstance(folder, int) else os.path.join(folder, name)
        self._full_path = full_path

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._full_path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._full_path).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and os.path.isdir(self._full_path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and os.path.isfile(self._full_path)

    def is_symlink(self) -> bool:
        return os.path.islink(self._full_path)

    def is_junction(self) -> bool:
        return False


class _Listing:
    """What `os.scandir` returns, for entries that have all been read."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _listers(overlay: Overlay) -> dict[str, Callable[..., Any]]:
    original_listdir, original_scandir = os.listdir, os.scandir

    def find(path: Any) -> tuple[Any, str]:
        """What to list, and its full path."""
        entry = overlay.locate(path)
        if not entry.exists and not isinstance(path, int):
            raise error(errno.ENOENT, path)
        return overlay.path_to_read(path), entry.actual

    def listdir(path: Any = None) -> list[Any]:
        actual, folder = find("." if path is None else path)
        names = original_listdir(actual)
        if not overlay.alters_listing(folder):
            return names
        return [name for name in names if overlay.is_listed(folder, os.fsdecode(name))]

    def scandir(path: Any = None) -> Any:
        if path is None:
            path = "."
        actual, folder = find(path)
        if actual is path and not overlay.alters_listing(folder):
            return original_scandir(path)
        entries: list[Any] = []
        with original_scandir(actual) as found:
            for entry in found:
                name = os.fsdecode(entry.name)
                if not overlay.is_listed(folder, name):
                    continue
                if actual is path and name not in overlay.log.names:
                    entries.append(entry)
                else:
                    entries.append(_DirEntry(path, entry.name, os.path.join(folder, name)))
        return _Listing(entries)

    return {"listdir": listdir, "scandir": scandir}


def _writers(overlay: Overlay) -> dict[str, Callable[..., Any]]:
    original_open, original_truncate = os.open, os.truncate
    may_differ = overlay.may_differ

    def open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        if flags & _WRITE_FLAGS:
            path = overlay.path_to_write(os.fspath(path), flags, dir_fd, _is_called_by_tempfile())
        elif may_differ(path):
            path = overlay.path_to_read(path, dir_fd, follow=not flags & os.O_NOFOLLOW)
        return original_open(path, flags, mode, dir_fd=dir_fd)

    def truncate(path: Any, length: int) -> None:
        if not isinstance(path, int):
            path = overlay.path_to_write(path, os.O_TRUNC if length == 0 else os.O_WRONLY)
        original_truncate(path, length)

    def mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        overlay.mkdir(os.fspath(path), mode, dir_fd, _is_called_by_tempfile())

    def unlink(path: Any, *, dir_fd: int | None = None) -> None:
        overlay.unlink(os.fspath(path), dir_fd)

    def rmdir(path: Any, *, dir_fd: int | None = None) -> None:
        overlay.rmdir(os.fspath(path), dir_fd)

    def rename(
        src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        overlay.rename(os.fspath(src), os.fspath(dst), src_dir_fd, dst_dir_fd)

    def link(
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
        follow_symlinks: bool = True,
    ) -> None:
        overlay.link(os.fspath(src), os.fspath(dst), src_dir_fd, dst_dir_fd, follow_symlinks)

    def symlink(
        src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        overlay.symlink(src, os.fspath(dst), dir_fd)

    def metadata_writer(name: str) -> Callable[..., Any]:
        original = getattr(os, name)
        by_path = getattr(os, name[1:]) if name.startswith("f") else original

        def write(path: Any, *args: Any, **options: Any) -> None:
            if isinstance(path, int) and not overlay.is_old_descriptor(path):
                original(path, *args, **options)
                return
            follow = options.get("follow_symlinks", not name.startswith("l"))
            actual = overlay.path_to_change_metadata(path, options.get("dir_fd"), follow)
            if actual is not None:
                by_path(actual, *args, **options)

        return write

    wrappers: dict[str, Callable[..., Any]] = {
        "open": open,
        "truncate": truncate,
        "mkdir": mkdir,
        "unlink": unlink,
        "remove": unlink,
        "rmdir": rmdir,
        "rename": rename,
        "replace": rename,
        "link": link,
        "symlink": symlink,
    }
    for name in (
        *("chmod", "fchmod", "lchmod", "chown", "fchown", "lchown"),
        *("utime", "setxattr", "removexattr", "chflags"),
    ):
        if hasattr(os, name):
            wrappers[name] = metadata_writer(name)
    return wrappers
