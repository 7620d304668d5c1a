"""The file system as a trial sees it: new files are real, and changes to old ones are emulated.

A write to an old file goes to a copy, and removing one only hides it. This module calls `posix`,
whose functions stay as they are when those of `os` are replaced.
"""

from __future__ import annotations

import errno
import fcntl
import os
import posix
import stat
import sys
from contextlib import suppress
from itertools import islice
from typing import Any

from .caches import CACHE_MARKERS, CACHE_VARIABLES, find_caches
from .write_log import WriteLog

MAX_COPY_BYTES = 10**9
# A larger old file is not copied just to be renamed, linked, or given new permissions or times.
_SMALL_BYTES = 64 * 10**6
_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")


class Entry:
    """A path without symlinks, the file that stands for it, and that file's `lstat`."""

    def __init__(self, path: str, actual: str | None) -> None:
        self.path = path
        self.is_hidden = actual is None
        self.actual = actual or path
        self.info = None if actual is None else _lstat(actual)
        self.exists = self.info is not None
        self.mode = self.info.st_mode if self.info else 0
        self.size = self.info.st_size if self.info else 0
        self.is_file = stat.S_ISREG(self.mode)
        self.is_folder = stat.S_ISDIR(self.mode)
        self.is_symlink = stat.S_ISLNK(self.mode)
        self.is_special = self.exists and not (self.is_file or self.is_folder or self.is_symlink)


class Overlay:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        self.log = WriteLog(self.folder)
        self._working_folder = "/"
        with suppress(FileNotFoundError):
            self._working_folder = posix.getcwd()
        self._caches: dict[tuple[str | None, ...], tuple[str, ...]] = {}

    # Finding what stands for a path

    def may_differ(self, path: Any) -> bool:
        """Whether a read needs a closer look. Every read asks, so this makes no system call."""
        log = self.log
        if log.length[0] != log.position:
            log.catch_up()
        if not log.names:
            return False
        if type(path) is not str:
            try:
                path = os.fsdecode(path)
            except TypeError:
                return False
        if path.rstrip("/").rpartition("/")[2] in log.names:
            return True
        return bool(log.inner_names) and not log.inner_names.isdisjoint(path.split("/"))

    def locate(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
        """Resolve a path as the kernel would. Only its last part may be missing."""
        self.log.catch_up()
        text = path_of_descriptor(path) if isinstance(path, int) else os.fsdecode(path)
        if not text:
            raise error(errno.ENOENT, path)
        if is_within(text, self.folder):  # reachable even if the script removes a folder above it
            current, text = self.folder, text[len(self.folder) :]
        elif text.startswith("/"):
            current = "/"
        elif dir_fd is None:
            current = posix.getcwd()
        else:
            current = path_of_descriptor(dir_fd)

        pending = _parts_reversed(text)
        symlinks = 0
        while pending:
            name = pending.pop()
            if name == "..":
                current = os.path.dirname(current)
                continue
            entry = self._child(current, name)
            if entry.path in _SYSTEM_FOLDERS and ".." not in pending and pending[-1:] != ["shm"]:
                # Their symlinks, such as /dev/stdout, lead to what is already open.
                whole = os.path.join(entry.path, *reversed(pending))
                return Entry(whole, whole)
            if entry.is_symlink and (pending or follow):
                symlinks += 1
                if symlinks > 40:
                    raise error(errno.ELOOP, path)
                target = posix.readlink(entry.actual)
                pending += _parts_reversed(target)
                if target.startswith("/"):
                    current = "/"
            elif not pending:
                return entry
            elif entry.is_folder:
                current = entry.actual
            else:
                raise error(errno.ENOTDIR if entry.exists else errno.ENOENT, path)
        return Entry(current, current)

    def _child(self, folder: str, name: str) -> Entry:
        path = os.path.join(folder, name)
        return Entry(path, self.log.replaced.get(path, path))

    def _existing(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Entry:
        entry = self.locate(path, dir_fd, follow)
        if not entry.exists:
            raise error(errno.ENOENT, path)
        return entry

    def path_to_read(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        if not self.may_differ(path):
            return path
        follow = follow or os.fsdecode(path).endswith("/")
        return _like(path, self._existing(path, dir_fd, follow).actual)

    def alters_listing(self, folder: str) -> bool:
        return folder in self.log.folders_with_replaced or folder == os.path.dirname(self.folder)

    def is_listed(self, folder: str, name: str) -> bool:
        """The guard's folder is not, so that removing a folder above it leaves it alone."""
        path = os.path.join(folder, name)
        if path in self.log.replaced:
            return self._child(folder, name).exists
        return path != self.folder

    def _names_in(self, folder: Entry) -> list[str]:
        names = posix.listdir(folder.actual)
        return [name for name in names if self.is_listed(folder.actual, name)]

    # What may really be changed

    def _cache_folders(self) -> tuple[str, ...]:
        settings = tuple(map(os.environ.get, CACHE_VARIABLES))  # the script may set them itself
        if settings not in self._caches:
            self._caches[settings] = find_caches(self._working_folder)
        return self._caches[settings]

    def _is_unguarded(self, path: str) -> bool:
        if any(is_within(path, folder) for folder in (self.folder, *_SYSTEM_FOLDERS)):
            return True
        path += "/"
        return path.startswith(self._cache_folders()) or any(m in path for m in CACHE_MARKERS)

    def may_change(self, path: str) -> bool:
        return self.log.is_created(path) or self._is_unguarded(path)

    def is_old_descriptor(self, descriptor: int) -> bool:
        """One that is open for writing has been through the guard already."""
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
            return False
        path = path_of_descriptor(descriptor)
        return path.startswith("/") and not self.may_change(path)

    def _is_real(self, entry: Entry) -> bool:
        """Whether nothing about it, or below it, has to be emulated."""
        if entry.path in self.log.replaced:
            return False
        if entry.is_folder:
            for folder in self.log.folders_with_replaced:
                if is_within(folder, entry.path):
                    return False
        return not entry.exists or entry.is_special or self.may_change(entry.path)

    def _are_real(self, old: Entry, new: Entry) -> bool:
        # The guard's folder may be on another device.
        if is_within(old.path, self.folder) != is_within(new.path, self.folder):
            return False
        return self._is_real(old) and self._is_real(new)

    def claim(self, path: str, temporary: bool = False) -> None:
        """Record a new path before it is made, so that a killed process leaves nothing unknown."""
        folder = os.path.dirname(path)
        if self.log.is_created(folder) or self._is_unguarded(path):
            return
        if any(cache.startswith(f"{path}/") for cache in self._cache_folders()):
            return
        self.note_mtime(folder)
        if self.log.created.get(path) != temporary:
            self.log.append("created", path, "temporary" if temporary else "")

    def note_mtime(self, folder: str) -> None:
        """Making a file in a folder changes its time, which is set back after the trial."""
        if folder not in self.log.folder_mtimes:
            self.log.append("mtime", folder, str(posix.stat(folder).st_mtime_ns))

    def scratch_path(self, name: str) -> str:
        """An unused path in the guard's folder. It keeps the name, as writers go by the suffix."""
        with suppress(FileExistsError):
            posix.mkdir(f"{self.folder}/copies")
        folder = f"{self.folder}/copies/{os.urandom(8).hex()}"
        posix.mkdir(folder)
        return f"{folder}/{os.path.basename(name)}"

    def _replace(self, path: str, actual: str | None) -> None:
        folder = os.path.dirname(path)
        if folder not in self.log.folders_with_replaced:
            # A symlink beside it, such as "latest", may point to it.
            with suppress(OSError), posix.scandir(folder) as siblings:
                for sibling in islice(siblings, 1000):
                    if sibling.is_symlink():
                        self.log.append("symlink", sibling.path)
        if Entry(path, path).is_symlink:
            self.log.append("inner", path)
        self.log.append("replaced", path, actual or "")

    def _place_for(self, entry: Entry, temporary: bool = False) -> str:
        """Where to make a file that does not exist for the script."""
        if entry.is_hidden:
            copy = self.scratch_path(entry.path)
            self._replace(entry.path, copy)
            return copy
        if entry.actual == entry.path:
            self.claim(entry.path, temporary)
        return entry.actual

    # Changes

    def path_to_write(
        self, path: Any, flags: int, dir_fd: int | None = None, temporary: bool = False
    ) -> Any:
        """What to open in place of `path`, with these flags of `os.open`."""
        with self.log:
            is_exclusive = bool(flags & os.O_CREAT and flags & os.O_EXCL)
            follow = not is_exclusive and not flags & os.O_NOFOLLOW
            entry = self.locate(path, dir_fd, follow)
            if not entry.is_folder and os.fsdecode(path).endswith("/"):
                raise error(errno.EISDIR, path)
            if not entry.exists:
                if not flags & os.O_CREAT:
                    raise error(errno.ENOENT, path)
                actual = self._place_for(entry, temporary)
            elif is_exclusive:
                raise error(errno.EEXIST, path)
            elif entry.is_file:
                actual = self._writable(entry, keep_content=not flags & os.O_TRUNC)
            else:
                actual = entry.actual
            name = os.path.basename(os.fsdecode(path))
            if actual != entry.path and name not in self.log.names:
                self.log.append("symlink", name)
            return _like(path, actual)

    def _writable(self, entry: Entry, keep_content: bool, check_access: bool = True) -> str:
        assert entry.info is not None
        if self._is_unguarded(entry.actual):
            return entry.actual
        if self.log.is_created(entry.actual):
            # Another program may have made it as a hard link to an old file.
            is_shared = entry.info.st_nlink > 1
            if not is_shared or str(entry.info.st_ino) in self.log.linked_inodes:
                return entry.actual
        if check_access and not posix.access(entry.actual, os.W_OK):
            raise error(errno.EACCES, entry.path)
        if keep_content and entry.size > MAX_COPY_BYTES:
            raise _too_large(entry.path)

        copy = self.scratch_path(entry.path)
        copy_file(entry.actual, copy, keep_content)
        if not self.may_change(entry.path):
            self._replace(entry.path, copy)
            return copy
        _move_file(copy, entry.path)
        self.log.append("restored", entry.path)
        return entry.path

    def path_to_change_metadata(self, path: Any, dir_fd: int | None, follow: bool) -> str | None:
        """None if the change is to be skipped: that of an old folder, symlink or large file."""
        with self.log:
            entry = self._existing(path, dir_fd, follow)
            if entry.is_file and entry.size <= _SMALL_BYTES:
                return self._writable(entry, keep_content=True, check_access=False)
            if entry.is_special or self.may_change(entry.actual):
                return entry.actual
            return None

    def mkdir(
        self, path: Any, mode: int = 0o777, dir_fd: int | None = None, temporary: bool = False
    ) -> None:
        with self.log:
            entry = self.locate(path, dir_fd, follow=False)
            if entry.exists:
                raise error(errno.EEXIST, path)
            if entry.path not in self.log.replaced:
                posix.mkdir(self._place_for(entry, temporary), mode)
            elif Entry(entry.path, entry.path).is_folder:
                self.log.append("restored", entry.path)  # what was in it stays hidden
            else:
                self.log.append("inner", entry.path)
                posix.mkdir(self._place_for(entry), mode)

    def symlink(self, target: Any, path: Any, dir_fd: int | None = None) -> None:
        with self.log:
            entry = self.locate(path, dir_fd, follow=False)
            if entry.exists:
                raise error(errno.EEXIST, path)
            posix.symlink(target, self._place_for(entry))
            self._note_symlink(entry.path)

    def _note_symlink(self, path: str) -> None:
        self.log.append("inner" if path in self.log.replaced else "symlink", path)

    def unlink(self, path: Any, dir_fd: int | None = None) -> None:
        with self.log:
            entry = self._existing(path, dir_fd, follow=False)
            if entry.is_folder:
                raise error(errno.EISDIR, path)
            self._remove(entry)

    def rmdir(self, path: Any, dir_fd: int | None = None) -> None:
        with self.log:
            entry = self._existing(path, dir_fd, follow=False)
            if not entry.is_folder:
                raise error(errno.ENOTDIR, path)
            if self._names_in(entry):
                raise error(errno.ENOTEMPTY, path)
            self._remove(entry)

    def _remove(self, entry: Entry) -> None:
        remove = posix.rmdir if entry.is_folder else posix.unlink
        if entry.is_special or self.may_change(entry.path):
            remove(entry.path)
            if entry.path in self.log.replaced:
                self.log.append("restored", entry.path)
            return
        if not posix.access(os.path.dirname(entry.path), os.W_OK):
            raise error(errno.EACCES, entry.path)
        self._replace(entry.path, None)
        if is_within(entry.actual, self.folder):
            with suppress(FileNotFoundError):  # it has been renamed
                remove(entry.actual)

    def link(
        self, source: Any, path: Any, source_fd: int | None, dir_fd: int | None, follow: bool
    ) -> None:
        with self.log:
            old = self._existing(source, source_fd, follow)
            new = self.locate(path, dir_fd, follow=False)
            if new.exists:
                raise error(errno.EEXIST, path)
            if old.is_folder:
                raise error(errno.EPERM, source)
            if self._are_real(old, new):
                place = self._place_for(new)
                posix.link(old.actual, place, src_dir_fd=source_fd, follow_symlinks=follow)
                self.log.append("linked", place, str(posix.lstat(place).st_ino))
            else:
                self._put(old, new, move=False)

    def rename(
        self, source: Any, path: Any, source_fd: int | None = None, dir_fd: int | None = None
    ) -> None:
        with self.log:
            old = self._existing(source, source_fd, follow=False)
            new = self.locate(path, dir_fd, follow=False)
            if old.path == new.path:
                return
            if is_within(new.path, old.actual):
                raise error(errno.EINVAL, path)
            if new.exists and new.is_folder != old.is_folder:
                raise error(errno.EISDIR if new.is_folder else errno.ENOTDIR, path)
            if new.is_folder and self._names_in(new):
                raise error(errno.ENOTEMPTY, path)
            if old.is_folder and not self._is_real(old):
                self._check_copy_size(old)
            self._rename(old, new)

    def _check_copy_size(self, folder: Entry) -> None:
        total, pending = 0, [folder]
        while pending:
            entry = pending.pop()
            if entry.is_folder:
                pending += [self._child(entry.actual, name) for name in self._names_in(entry)]
            elif entry.size <= _SMALL_BYTES and not self.may_change(entry.actual):
                total += entry.size
                if total > MAX_COPY_BYTES:
                    raise _too_large(folder.path)

    def _rename(self, old: Entry, new: Entry) -> None:
        if self._are_real(old, new):
            self.claim(new.path)
            posix.rename(old.path, new.path)
            if old.is_symlink:
                self._note_symlink(new.path)
        elif old.is_folder:
            if not new.exists:
                self.mkdir(new.path)
            folder = self.locate(new.path).actual
            for name in self._names_in(old):
                self._rename(self._child(old.actual, name), self._child(folder, name))
            self._remove(old)
        else:
            is_moved = self.may_change(old.actual)
            self._put(old, new, move=is_moved)
            if not is_moved or old.actual != old.path:
                self._remove(old)

    def _put(self, old: Entry, new: Entry, move: bool) -> None:
        """Give `new` the content of a file or symlink."""
        is_in_place = self._is_real(new) or self.may_change(new.path)
        if is_in_place:
            place = new.path
            self.claim(place)
        elif is_within(new.actual, self.folder):
            place = new.actual
        else:
            place = self.scratch_path(new.path)

        if move:
            _move_file(old.actual, place)
        elif old.size <= _SMALL_BYTES or self.may_change(old.actual) or self._is_cache(place):
            copy_file(old.actual, place)
        else:
            # An empty file shows in listings, and reads go to the old one.
            copy_file(old.actual, place, keep_content=False)
            self._replace(new.path, old.actual)
            return

        if not is_in_place:
            self._replace(new.path, place)
        elif new.path in self.log.replaced:
            self.log.append("restored", new.path)
        if old.is_symlink:
            self._note_symlink(new.path)

    def _is_cache(self, path: str) -> bool:
        return self._is_unguarded(path) and not is_within(path, self.folder)


def error(code: int, path: Any) -> OSError:
    return OSError(code, os.strerror(code), path if isinstance(path, int) else os.fspath(path))


def _too_large(path: str) -> PermissionError:
    message = (
        "bench lets a script change only a copy of what was there before, and this is too large "
        "to copy. Open it read-only, or let the script change it with script.guard=false"
    )
    return PermissionError(errno.EACCES, message, path)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        path = fcntl.fcntl(descriptor, 50, bytes(1024))  # F_GETPATH, which Python 3.8 lacks
        return os.fsdecode(path.rstrip(b"\0"))
    posix.fstat(descriptor)  # raises the usual error for a closed one
    return posix.readlink(f"/proc/self/fd/{descriptor}")


def copy_file(source: str, destination: str, keep_content: bool = True) -> None:
    """Copy a file with its permissions and times, or a symlink, over whatever is there."""
    with suppress(FileNotFoundError):
        posix.unlink(destination)
    info = posix.lstat(source)
    if stat.S_ISLNK(info.st_mode):
        posix.symlink(posix.readlink(source), destination)
        return
    writer = posix.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(writer, "wb") as copy:
        if keep_content:
            with open(posix.open(source, os.O_RDONLY), "rb") as original:
                while block := original.read(1 << 20):
                    copy.write(block)
    posix.chmod(destination, stat.S_IMODE(info.st_mode))
    if keep_content:
        posix.utime(destination, ns=(info.st_atime_ns, info.st_mtime_ns))


def _move_file(source: str, destination: str) -> None:
    try:
        posix.rename(source, destination)
    except OSError as failure:
        if failure.errno != errno.EXDEV:
            raise
        copy_file(source, destination)
        posix.unlink(source)


def _lstat(path: str) -> os.stat_result | None:
    try:
        return posix.lstat(path)
    except FileNotFoundError:
        return None


def _parts_reversed(path: str) -> list[str]:
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]


def _like(given: Any, path: str) -> Any:
    return os.fsencode(path) if isinstance(given, bytes) else path
