"""Times the calls in which a loader reads, decodes, transforms and collates.

Each is timed without the timed calls that it makes. So an image that is decoded only when the first
transform uses it still counts as decoding.
"""

from __future__ import annotations

import builtins
import functools
import io
import json
import os
import sys
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any, NamedTuple

from .patching import after_import, is_users_file, users_line
from .stack_samples import Place, StackSampler

_LIBRARIES = ("torchvision.transforms", "torchvision.transforms.v2", "timm.data", "albumentations")
_MOST_REMEMBERED = 4096
_SAVE_SECONDS = 0.05
_ABSENT = object()


class Part(NamedTuple):
    name: str
    line: str | None = None
    # Tells apart the transforms of one pipeline that have the same name and line.
    number: int = 0


_READING, _DECODING, OTHER = Part("reading"), Part("decoding"), Part("other")
# First calls import modules and fill caches. They are timed only to be left out.
FIRST_CALLS = Part("first calls")

# By a module's name, its functions and methods that read or decode.
_KNOWN_CALLS = {
    _READING: {
        "os": ("open", "pread"),
        "socket": ("create_connection", "SocketIO.readinto"),
        "numpy": ("fromfile", "load"),
        "torchvision.io.image": ("read_file",),
    },
    _DECODING: {
        "cv2": ("imdecode",),
        "PIL.AvifImagePlugin": ("AvifImageFile.load",),
        "PIL.TiffImagePlugin": ("TiffImageFile.load",),
        "PIL.WebPImagePlugin": ("WebPImageFile.load",),
        "simplejpeg": ("decode_jpeg",),
        "turbojpeg": ("TurboJPEG.decode",),
        "torchvision.io.image": ("decode_image", "decode_jpeg", "decode_png", "decode_webp"),
    },
}

# The user's line that made each living transform, by its id.
_lines: dict[int, str] = {}
_is_installed = False


def install() -> None:
    """From now on, note the user's line at which each of the libraries' transforms is made."""
    global _is_installed
    if not _is_installed:
        _is_installed = True
        for library in _LIBRARIES:
            after_import(library, _note_lines)


def _note_lines(library: Any) -> None:
    for kind in _transform_classes(library.__name__):
        # Subclasses call the __init__ of their base.
        if not any(hasattr(base.__init__, "notes_line") for base in kind.__mro__):
            kind.__init__ = _noting_line(kind.__init__)


def _noting_line(init: Any) -> Any:
    @functools.wraps(init)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        line = users_line()
        if line and id(self) not in _lines:
            _lines[id(self)] = line
            weakref.finalize(self, _lines.pop, id(self), None)
        init(self, *args, **kwargs)

    noting.notes_line = True  # type: ignore[attr-defined]
    return noting


def _transform_classes(library: str) -> list[Any]:
    """Those of the modules that have been imported, with bases before their subclasses."""
    found = []
    for name, module in list(sys.modules.items()):
        if name == library or name.startswith(f"{library}."):
            for kind in list(getattr(module, "__dict__", {}).values()):
                if isinstance(kind, type) and kind.__module__ == name and _is_transform(kind):
                    found.append(kind)
    return sorted(found, key=lambda kind: len(kind.__mro__))


def _is_transform(kind: type) -> bool:
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    return is_callable and not issubclass(kind, type) and kind.__name__ != "AugmentOp"


class Profile:
    """Times the known calls and samples the rest. Leaving it undoes every patch.

    With a `folder`, forked workers do the same, and keep their totals in a file there.
    """

    def __init__(
        self, is_watched: Callable[[int], bool], counts_waits: bool, folder: str | None = None
    ) -> None:
        self._is_watched, self._folder = is_watched, folder
        self._seconds: dict[Part, float] = defaultdict(float)
        # For each thread's timed calls under way, the time of the timed calls that they made.
        self._nested: dict[int, list[float]] = defaultdict(list)
        self._called: set[Part] = set()
        self._transforms: dict[int, tuple[Any, Part]] = {}
        self._patched: set[tuple[int, str]] = set()
        self._undo = ExitStack()
        self._sampler = StackSampler(self._is_untimed, counts_waits)
        self._is_active = self._is_worker = False
        self._saved_at, self._saving = 0.0, threading.Lock()

    def __enter__(self) -> Profile:
        self._is_active = True
        self._patch_libraries()
        if self._folder:
            os.register_at_fork(after_in_child=self._start_in_worker)
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._is_active = False
        self._sampler.stop()
        self._undo.close()

    def totals(self) -> tuple[dict[Part, float], dict[Place, float]]:
        timed = defaultdict(float, self._seconds.copy())
        sampled = defaultdict(float, self._sampler.seconds.copy())
        for entry in os.scandir(self._folder) if self._folder else ():
            if entry.name.endswith(".json"):
                with io.FileIO(entry.path) as file:
                    parts, places = json.load(file)
                for part, seconds in parts:
                    timed[Part(*part)] += seconds
                for place, seconds in places:
                    sampled[Place(*place)] += seconds
        return timed, sampled

    def _start_in_worker(self) -> None:
        if not self._is_active:
            return
        self._is_worker, self._is_watched = True, lambda thread: True
        self._saving = threading.Lock()
        self._seconds.clear()
        self._sampler = StackSampler(self._is_untimed, False, self._save_if_due)
        self._sampler.start()
        leave = os._exit

        def save_and_leave(status: int) -> None:
            self._save()
            leave(status)

        vars(os)["_exit"] = save_and_leave

    def _save_if_due(self) -> None:
        if perf_counter() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        self._saved_at = perf_counter()
        totals = [list(each.copy().items()) for each in (self._seconds, self._sampler.seconds)]
        path = f"{self._folder}/{os.getpid()}"
        with self._saving, suppress(OSError):  # a worker may outlive the folder
            with io.FileIO(path, "w") as file:
                file.write(json.dumps(totals).encode())
            os.replace(path, f"{path}.json")

    def _is_untimed(self, thread: int) -> bool:
        return self._is_watched(thread) and not self._nested.get(thread)

    def call(self, part: Part, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        thread = threading.get_ident()
        if not self._is_active or not self._is_watched(thread):
            return function(*args, **kwargs)
        # Workers may start afresh in each epoch, and their first calls are then a real cost.
        if part not in self._called and not self._is_worker:
            self._called.add(part)
            part = FIRST_CALLS
        nested = self._nested[thread]
        nested.append(0.0)
        began = perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            elapsed = perf_counter() - began
            self._seconds[part] += elapsed - nested.pop()
            if nested:
                nested[-1] += elapsed

    def _timed(self, part: Part, function: Any) -> Any:
        def timed(*args: Any, **kwargs: Any) -> Any:
            return self.call(part, function, *args, **kwargs)

        return timed

    def _patch(self, owner: Any, name: str, wrap: Callable[[Any], Any]) -> None:
        """Replace the attribute with what `wrap` makes of it, once."""
        if (id(owner), name) in self._patched or not hasattr(owner, name):
            return
        self._patched.add((id(owner), name))
        original, own = getattr(owner, name), vars(owner).get(name, _ABSENT)
        wrapper = functools.wraps(original)(wrap(original))
        setattr(owner, name, wrapper)
        if own is _ABSENT:
            self._undo.callback(delattr, owner, name)
        else:
            self._undo.callback(setattr, owner, name, own)
        if not isinstance(owner, type):  # for `from cv2 import imread`
            for module in _modules_that_import_from(owner):
                for alias in [key for key, value in vars(module).items() if value is original]:
                    setattr(module, alias, wrapper)
                    self._undo.callback(setattr, module, alias, original)

    def _patch_libraries(self) -> None:
        self._patch(builtins, "open", self._timed_open)
        self._patch(io, "open", self._timed_open)
        for part, calls in _KNOWN_CALLS.items():
            for module, paths in calls.items():
                self._after_import(module, self._patch_calls, part, paths)
        self._after_import("cv2", self._patch, "imread", self._timed_imread)
        self._after_import("PIL.ImageFile", self._patch_pillow)
        self._after_import("torch", self._patch_torch)
        for library in _LIBRARIES:
            self._after_import(library, self._patch_transforms)

    def _after_import(self, name: str, patch: Callable[..., None], *args: Any) -> None:
        def patch_if_active(module: Any) -> None:
            if self._is_active and module is not None:
                patch(module, *args)

        after_import(name, patch_if_active)

    def _patch_calls(self, module: Any, part: Part, paths: tuple[str, ...]) -> None:
        for path in paths:
            kind, _, name = path.rpartition(".")
            owner = getattr(module, kind, None) if kind else module
            self._patch(owner, name, functools.partial(self._timed, part))

    def _patch_torch(self, torch: Any) -> None:
        self._patch(
            torch.utils.data._utils.fetch._BaseDatasetFetcher, "__init__", self._timing_collate
        )
        self._patch_transform_class(torch.nn.Module)

    def _patch_transforms(self, library: Any) -> None:
        for kind in _transform_classes(library.__name__):
            self._patch_transform_class(kind)

    def _timed_open(self, original: Any) -> Any:
        def timed_open(*args: Any, **kwargs: Any) -> Any:
            file = self.call(_READING, original, *args, **kwargs)
            if type(file) is io.BufferedReader and self._is_watched(threading.get_ident()):
                buffering = args[2] if len(args) > 2 else kwargs.get("buffering", -1)
                return _TimedReader(file.detach(), buffering, self)
            return file

        return timed_open

    def _timed_imread(self, original: Any) -> Any:
        """OpenCV reads and decodes in one call, so the file is first read into the page cache."""

        def read(path: Any) -> None:
            with suppress(OSError, TypeError), io.FileIO(path) as file:
                file.readall()

        def imread(filename: Any, *args: Any, **kwargs: Any) -> Any:
            self.call(_READING, read, filename)
            return self.call(_DECODING, original, filename, *args, **kwargs)

        return imread

    def _patch_pillow(self, image_file: Any) -> None:
        def timed_open(original: Any) -> Any:
            def open_image(fp: Any, *args: Any, **kwargs: Any) -> Any:
                if hasattr(fp, "read") and not isinstance(fp, (_TimedReader, io.BytesIO)):
                    fp = _TimedFile(fp, self)
                return self.call(_DECODING, original, fp, *args, **kwargs)

            return open_image

        def timed_convert(original: Any) -> Any:
            def convert(*args: Any, **kwargs: Any) -> Any:
                if self._is_untimed(threading.get_ident()):  # else it is a transform's work
                    return self.call(_DECODING, original, *args, **kwargs)
                return original(*args, **kwargs)

            return convert

        self._patch(image_file.Image, "open", timed_open)
        self._patch(image_file.ImageFile, "convert", timed_convert)
        self._patch_calls(image_file, _DECODING, ("ImageFile.load",))

    def _timing_collate(self, original: Any) -> Any:
        def init(fetcher: Any, *args: Any, **kwargs: Any) -> None:
            original(fetcher, *args, **kwargs)
            self.patch_pipelines_of(fetcher.dataset)
            part = Part("collating", _definition(fetcher.collate_fn))
            fetcher.collate_fn = self._timed(part, fetcher.collate_fn)

        return init

    def patch_pipelines_of(self, dataset: Any) -> None:
        """Finds the user's own transforms that are in none of the libraries' containers."""
        for name, value in list(getattr(dataset, "__dict__", {}).items()):
            if name == "dataset" and value is not dataset:
                self.patch_pipelines_of(value)
            elif name == "datasets" and isinstance(value, (list, tuple)):
                for each in value:
                    self.patch_pipelines_of(each)
            elif "transform" in name and _is_users_object(value):
                self._remember(value, Counter())

    def _patch_transform_class(self, kind: type) -> None:
        def wrap(original: Any) -> Any:
            def call(transform: Any, /, *args: Any, **kwargs: Any) -> Any:
                part = self._part_of(transform)
                if part is None:
                    return original(transform, *args, **kwargs)
                return self.call(part, original, transform, *args, **kwargs)

            return call

        owner = next(base for base in kind.__mro__ if "__call__" in vars(base))
        if hasattr(vars(owner)["__call__"], "__code__"):  # not native, and no static method
            self._patch(owner, "__call__", wrap)

    def _part_of(self, transform: Any) -> Part | None:
        known = self._transforms.get(id(transform))
        if known:
            return known[1]
        is_layer = type(transform).__module__.startswith("torch.") and not _entries(transform)
        if is_layer or not self._is_watched(threading.get_ident()):
            return None
        if len(self._transforms) > _MOST_REMEMBERED:  # some are made anew for each sample
            self._transforms.clear()
        return self._remember(transform, Counter())

    def _remember(self, transform: Any, seen: Counter[Part]) -> Part:
        """Name the transform and all that it contains, and see that they are timed."""
        if id(transform) in self._transforms:
            return self._transforms[id(transform)][1]
        part = Part(_name(transform), _definition(transform) or _lines.get(id(transform)))
        seen[part] += 1
        part = part._replace(number=seen[part])
        self._transforms[id(transform)] = transform, part
        if not _is_function(transform):
            self._patch_transform_class(type(transform))
        entries = _entries(transform)
        parts = [self._remember(entry, seen) for entry in entries]
        if any(map(_is_function, entries)):
            self._undo.callback(setattr, transform, "transforms", transform.transforms)
            transform.transforms = [
                self._timed(parts[n], entry) if _is_function(entry) else entry
                for n, entry in enumerate(entries)
            ]
        return part


class _TimedReader(io.BufferedReader):
    """A real file object, since libraries check for one."""

    def __init__(self, raw: Any, buffering: int, profile: Profile) -> None:
        usual = getattr(raw, "_blksize", io.DEFAULT_BUFFER_SIZE)
        super().__init__(raw, buffering if buffering > 1 else usual)
        self._profile = profile

    def read(self, *size: Any) -> Any:
        return self._profile.call(_READING, super().read, *size)

    def readinto(self, buffer: Any) -> Any:
        return self._profile.call(_READING, super().readinto, buffer)

    def readline(self, *size: Any) -> Any:
        return self._profile.call(_READING, super().readline, *size)

    def close(self) -> None:
        self._profile.call(_READING, super().close)


class _TimedFile:
    """Any other kind of file that Pillow is given, such as one in an archive or on a server."""

    def __init__(self, file: Any, profile: Profile) -> None:
        self._file, self._profile = file, profile

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, *size: Any) -> Any:
        return self._profile.call(_READING, self._file.read, *size)


def _modules_that_import_from(owner: Any) -> Iterator[Any]:
    """The user's modules, and the package around this one."""
    package = owner.__name__.rpartition(".")[0]
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if name == package or (isinstance(file, str) and is_users_file(file)):
            yield module


def _entries(container: Any) -> list[Any]:
    """What a Compose, RandomApply, OneOf or Sequential holds. Any other transform holds none."""
    nn = sys.modules.get("torch.nn")
    if nn and isinstance(container, nn.Sequential):
        return list(container)
    entries: Any = getattr(container, "transforms", None)
    is_list = isinstance(entries, (list, tuple)) or (nn and isinstance(entries, nn.ModuleList))
    if is_list and all(map(callable, entries)):
        return list(entries)
    return []


def _is_function(transform: Any) -> bool:
    """Whether it can be timed only by wrapping it, as its class has no __call__ in Python."""
    return not hasattr(type(transform).__call__, "__code__") or isinstance(transform, type)


def _is_users_object(value: Any) -> bool:
    return callable(value) and not _is_function(value) and _definition(value) is not None


def _name(transform: Any) -> str:
    if isinstance(transform, functools.partial):
        return _name(transform.func)
    if _is_function(transform):
        return str(getattr(transform, "__name__", type(transform).__name__)).strip("<>")
    return type(transform).__name__


def _definition(function: Any) -> str | None:
    """Where the function or the object's class is defined, if that is in the user's code."""
    if isinstance(function, functools.partial):
        return _definition(function.func)
    if _is_function(function):
        return _first_line(function)
    kind: Any = type(function)
    return _class_definition(kind)


def _first_line(function: Any) -> str | None:
    code = getattr(function, "__code__", None)
    if code is None or not is_users_file(code.co_filename) or code.co_filename.startswith("<"):
        return None
    return f"{os.path.abspath(code.co_filename)}:{code.co_firstlineno}"


@functools.lru_cache(maxsize=None)
def _class_definition(kind: type) -> str | None:
    import inspect  # too slow for the start of every interpreter

    try:
        file = inspect.getfile(kind)
        if not is_users_file(file):
            return None
        return f"{os.path.abspath(file)}:{inspect.getsourcelines(kind)[1]}"
    except (OSError, TypeError):
        return next(filter(None, map(_first_line, vars(kind).values())), None)
