"""Maps the paths given to libraries that open files in native code, out of Python's sight."""

from __future__ import annotations

import errno
import os
import posix
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from .overlay import MAX_COPY_BYTES, Overlay, copy_file
from .patching import after_import

_OVERWRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_UPDATE = os.O_RDWR | os.O_CREAT
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# As h5py and pyarrow write them, without a "b".
_FLAGS_OF_MODES = {
    "r": os.O_RDONLY,
    "w": _OVERWRITE,
    "a": _UPDATE,
    "r+": os.O_RDWR,
    "x": _CREATE,
    "w-": _CREATE,
}


def install(overlay: Overlay) -> None:
    for module, patch in (
        ("torch", _patch_torch),
        ("torchvision.io.image", _patch_torchvision),
        ("safetensors", _patch_safetensors),
        ("h5py", _patch_h5py),
        ("sqlite3.dbapi2", _patch_sqlite),
        ("cv2", _patch_opencv),
        ("pyarrow", _patch_arrow),
        ("pyarrow.parquet.core", _patch_parquet),
        ("pyarrow.ipc", _patch_arrow_ipc),
        ("pyarrow.feather", _patch_feather),
        ("tensorflow.python.lib.io.file_io", _patch_gfile),
        ("tensorflow.python.lib.io.tf_record", _patch_tf_record),
        ("tensorflow.python.checkpoint.functional_saver", _patch_tf_saver),
        ("tensorflow.python.training.py_checkpoint_reader", _patch_tf_reader),
        ("tensorflow.python.ops.gen_io_ops", _patch_tf_ops),
        ("tensorflow.python.ops.gen_summary_ops", _patch_tf_summaries),
    ):
        after_import(module, partial(_apply, overlay, patch))


def _apply(overlay: Overlay, patch: Callable[[Overlay, Any], None], module: Any) -> None:
    try:
        patch(overlay, module)
    except (AttributeError, TypeError):  # a release that is built otherwise must still import
        with overlay.log:
            overlay.log.append("unguarded", "", module.__name__.partition(".")[0])


def _local_path(path: Any) -> str | None:
    """None for a file object, an address, or a TensorFlow tensor that has no value yet."""
    if type(path).__name__ == "EagerTensor":
        path = path.numpy()
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    text = os.fsdecode(path)
    if text.startswith("file://"):
        return text[len("file://") :]
    return None if "://" in text else text


def _mapped(overlay: Overlay, path: Any, flags: int = os.O_RDONLY) -> Any:
    local = _local_path(path)
    if not local:
        return path
    try:
        if flags == os.O_RDONLY:
            actual = overlay.path_to_read(local)
        else:
            actual = overlay.path_to_write(local, flags)
    except (FileNotFoundError, NotADirectoryError):
        # The library reports a missing file in its own way.
        actual = local
        if _is_on_disk(os.path.dirname(local) or ".") and overlay.log.names:
            actual = f"{overlay.folder}/removed/{os.path.basename(local)}"
    if actual is local or os.path.abspath(actual) == os.path.abspath(local):
        return path
    return os.fsencode(actual) if isinstance(path, bytes) else actual


def _is_on_disk(path: str) -> bool:
    return posix.access(path, os.F_OK)


def _wrap(
    overlay: Overlay,
    owner: Any,
    name: str,
    index: int,
    keyword: str,
    flags: int | Callable[..., int],
) -> None:
    """Map the path at this index or keyword of a function, if this release has the function.

    `flags` are those with which it opens the file, or a function of its arguments that gives them.
    """
    original = getattr(owner, name, None)
    if original is None:
        return

    def call(*args: Any, **options: Any) -> Any:
        wanted = flags if isinstance(flags, int) else flags(*args, **options)
        if len(args) > index:
            args = (*args[:index], _mapped(overlay, args[index], wanted), *args[index + 1 :])
        elif keyword in options:
            options[keyword] = _mapped(overlay, options[keyword], wanted)
        return original(*args, **options)

    if isinstance(original, type):
        setattr(owner, name, _class_calling(call, original))
    else:
        setattr(owner, name, wraps(original)(call))


def _class_calling(construct: Callable[..., Any], original: type) -> type:
    """Stands in for a native class that can be neither changed nor subclassed."""

    class Meta(type):
        def __call__(cls, *args: Any, **options: Any) -> Any:
            return construct(*args, **options)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return Meta(original.__name__, (), {"__module__": original.__module__})


def _flags_of_mode(path: Any = None, mode: Any = "r", *args: Any, **options: Any) -> int:
    return _FLAGS_OF_MODES.get(str(mode or "r").replace("b", ""), _UPDATE)


def _patch_torch(overlay: Overlay, torch: Any) -> None:
    def storage_flags(filename: Any = None, shared: bool = False, *args: Any, **_: Any) -> int:
        return _UPDATE if shared else os.O_RDONLY

    # Below torch.save and torch.jit.save, so that any reference to those is covered.
    native = torch._C
    _wrap(overlay, native.PyTorchFileWriter, "__init__", 1, "file_name", _OVERWRITE)
    _wrap(overlay, native.PyTorchFileReader, "__init__", 1, "file_name", os.O_RDONLY)
    _wrap(overlay, native.ScriptModule, "save", 1, "filename", _OVERWRITE)
    _wrap(overlay, native.ScriptModule, "_save_for_mobile", 1, "filename", _OVERWRITE)
    _wrap(overlay, native.ScriptFunction, "save", 1, "filename", _OVERWRITE)
    _wrap(overlay, native, "import_ir_module", 1, "filename", os.O_RDONLY)
    _wrap(overlay, torch.autograd.profiler.profile, "export_chrome_trace", 1, "path", _OVERWRITE)
    if hasattr(torch, "UntypedStorage"):
        _wrap(overlay, torch.UntypedStorage, "from_file", 0, "filename", storage_flags)
        torch.UntypedStorage.from_file = staticmethod(torch.UntypedStorage.from_file)


def _patch_torchvision(overlay: Overlay, image: Any) -> None:
    _wrap(overlay, image, "write_file", 0, "filename", _OVERWRITE)
    _wrap(overlay, image, "read_file", 0, "path", os.O_RDONLY)


def _patch_safetensors(overlay: Overlay, safetensors: Any) -> None:
    _wrap(overlay, safetensors, "serialize_file", 1, "filename", _OVERWRITE)
    _wrap(overlay, safetensors, "safe_open", 0, "filename", os.O_RDONLY)


def _patch_h5py(overlay: Overlay, h5py: Any) -> None:
    def flags(self: Any, name: Any = None, mode: str = "r", *args: Any, **options: Any) -> int:
        return _flags_of_mode(name, mode)

    _wrap(overlay, h5py.File, "__init__", 1, "name", flags)


def _patch_opencv(overlay: Overlay, cv2: Any) -> None:
    _wrap(overlay, cv2, "imwrite", 0, "filename", _OVERWRITE)
    _wrap(overlay, cv2, "imread", 0, "filename", os.O_RDONLY)


def _patch_arrow(overlay: Overlay, pyarrow: Any) -> None:
    _wrap(overlay, pyarrow, "OSFile", 0, "path", _flags_of_mode)
    _wrap(overlay, pyarrow, "memory_map", 0, "path", _flags_of_mode)
    _wrap(overlay, pyarrow, "output_stream", 0, "source", _OVERWRITE)
    _wrap(overlay, pyarrow, "input_stream", 0, "source", os.O_RDONLY)


def _patch_arrow_ipc(overlay: Overlay, ipc: Any) -> None:
    for writer in (ipc.RecordBatchFileWriter, ipc.RecordBatchStreamWriter):
        _wrap(overlay, writer, "__init__", 1, "sink", _OVERWRITE)
    for reader in (ipc.RecordBatchFileReader, ipc.RecordBatchStreamReader):
        _wrap(overlay, reader, "__init__", 1, "source", os.O_RDONLY)


def _patch_parquet(overlay: Overlay, parquet: Any) -> None:
    def write_flags(
        self: Any, where: Any = None, schema: Any = None, filesystem: Any = None, *_: Any, **__: Any
    ) -> int:
        is_local = getattr(filesystem, "type_name", "local") == "local"
        return _OVERWRITE if is_local else os.O_RDONLY

    _wrap(overlay, parquet.ParquetWriter, "__init__", 1, "where", write_flags)
    _wrap(overlay, parquet.ParquetFile, "__init__", 1, "source", os.O_RDONLY)
    _wrap(overlay, parquet, "read_table", 0, "source", os.O_RDONLY)


def _patch_feather(overlay: Overlay, feather: Any) -> None:
    _wrap(overlay, feather, "write_feather", 1, "dest", _OVERWRITE)
    _wrap(overlay, feather, "read_table", 0, "source", os.O_RDONLY)


def _patch_sqlite(overlay: Overlay, dbapi: Any) -> None:
    from urllib.parse import quote, unquote

    original = dbapi.connect

    @wraps(original)
    def connect(database: Any, *args: Any, **options: Any) -> Any:
        path, query = os.fsdecode(database), ""
        if path.startswith("file:"):
            path, _, query = path[len("file:") :].partition("?")
            path = unquote(path[len("//localhost") :] if path.startswith("//localhost/") else path)
        if path in ("", ":memory:") or "mode=memory" in query:
            return original(database, *args, **options)
        actual, query = _database_to_open(overlay, path, query)
        if query:
            options["uri"] = True
            return original(f"file:{quote(actual)}?{query}", *args, **options)
        return original(actual, *args, **options)

    dbapi.connect = connect


def _database_to_open(overlay: Overlay, path: str, query: str) -> tuple[str, str]:
    """The path, and the query of the URI, by which to open an SQLite database."""
    with overlay.log:
        try:
            entry = overlay.locate(path)
        except OSError:
            return _mapped(overlay, path), query
        settings = [setting for setting in query.split("&") if setting]
        is_old = entry.is_file and not overlay.may_change(entry.actual)
        # A database is opened for writing by default, also when it is a dataset that is only read.
        if is_old and (entry.size > MAX_COPY_BYTES or not os.access(entry.actual, os.W_OK)):
            settings = [setting for setting in settings if not setting.startswith("mode=")]
            settings.append("mode=ro")
        is_read_only = "mode=ro" in settings or "immutable=1" in settings
        actual = _mapped(overlay, entry.path, os.O_RDONLY if is_read_only else _UPDATE)
        for suffix in ("-wal", "-journal", "-shm"):
            if actual == entry.path and not _is_on_disk(actual + suffix):
                overlay.claim(actual + suffix)
            elif is_old and not is_read_only and _is_on_disk(entry.actual + suffix):
                copy_file(entry.actual + suffix, actual + suffix)
        return actual, "&".join(settings)


def _patch_gfile(overlay: Overlay, file_io: Any) -> None:
    import shutil

    def write_flags(filename: bytes, mode: bytes) -> int:
        return _UPDATE if b"a" in mode else _OVERWRITE

    native, errors = file_io._pywrap_file_io, file_io.errors
    _wrap(overlay, native, "WritableFile", 0, "filename", write_flags)
    for name in ("BufferedInputStream", "FileExists", "IsDirectory", "Stat"):
        _wrap(overlay, native, name, 0, "filename", os.O_RDONLY)

    def emulate(name: str, emulation: Callable[..., Any], path_count: int = 1) -> None:
        original = getattr(native, name)

        def call(*args: Any) -> Any:
            paths = [_local_path(path) for path in args[:path_count]]
            if not all(paths):
                return original(*args)
            try:
                return emulation(*paths, *args[path_count:])
            except OSError as failure:
                kinds: dict[int | None, Any] = {
                    errno.ENOENT: errors.NotFoundError,
                    errno.EEXIST: errors.AlreadyExistsError,
                    errno.EACCES: errors.PermissionDeniedError,
                }
                kind = kinds.get(failure.errno, errors.FailedPreconditionError)
                raise kind(None, None, str(failure)) from None

        setattr(native, name, call)

    def create_dir(path: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(path)

    def delete_recursively(path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)

    def transfer(action: Callable[..., Any], source: str, target: str, overwrite: bool) -> None:
        if not overwrite and os.path.exists(target):
            raise FileExistsError(errno.EEXIST, "file already exists", target)
        action(source, target)

    emulate("CreateDir", create_dir)
    emulate("RecursivelyCreateDir", partial(os.makedirs, exist_ok=True))
    emulate("DeleteFile", os.unlink)
    emulate("DeleteRecursively", delete_recursively)
    emulate("GetChildren", os.listdir)
    emulate("RenameFile", partial(transfer, os.rename), path_count=2)
    emulate("CopyFile", partial(transfer, shutil.copy), path_count=2)
    original_matching = native.GetMatchingFiles

    def get_matching_files(pattern: Any) -> list[Any]:
        found = original_matching(pattern)
        return [path for path in found if not overlay.may_differ(path) or os.path.lexists(path)]

    native.GetMatchingFiles = get_matching_files


def _patch_tf_record(overlay: Overlay, tf_record: Any) -> None:
    _wrap(overlay, tf_record.TFRecordWriter, "__init__", 1, "path", _OVERWRITE)


def _patch_tf_saver(overlay: Overlay, functional_saver: Any) -> None:
    """A checkpoint is several files with one prefix. They are written apart, and then renamed."""
    original = functional_saver.MultiDeviceSaver.save

    @wraps(original)
    def save(self: Any, file_prefix: Any, *args: Any, **options: Any) -> Any:
        prefix = _local_path(file_prefix)
        if not prefix or not functional_saver.context.executing_eagerly():
            return original(self, file_prefix, *args, **options)
        folder, name = os.path.split(os.path.abspath(prefix))
        os.makedirs(folder, exist_ok=True)
        staging = f"{folder}/.saving-{os.urandom(8).hex()}"
        overlay.mkdir(staging, temporary=True)
        staged = functional_saver.constant_op.constant(f"{overlay.locate(staging).actual}/{name}")
        result = original(self, staged, *args, **options)
        for written in sorted(os.listdir(staging)):  # the index, which marks it complete, is last
            os.rename(f"{staging}/{written}", f"{folder}/{written}")
        os.rmdir(staging)
        return result

    functional_saver.MultiDeviceSaver.save = save


def _checkpoint_to_read(overlay: Overlay, prefix: Any) -> Any:
    """The prefix itself, or one whose files are symlinks to what stands in for its files."""
    local = _local_path(prefix)
    if not local or _mapped(overlay, f"{local}.index") == f"{local}.index":
        return prefix
    folder, name = os.path.split(os.path.abspath(local))
    linked = overlay.scratch_path(name)
    with suppress(FileNotFoundError):
        for file in os.listdir(folder):
            if file.startswith(f"{name}."):
                posix.symlink(overlay.locate(f"{folder}/{file}").actual, linked + file[len(name) :])
    return linked


def _patch_tf_reader(overlay: Overlay, reader: Any) -> None:
    original = reader.CheckpointReader

    def construct(prefix: Any) -> Any:
        return original(os.fsencode(_checkpoint_to_read(overlay, prefix)))

    reader.CheckpointReader = _class_calling(construct, original)


def _patch_tf_ops(overlay: Overlay, ops: Any) -> None:
    original = ops.restore_v2

    @wraps(original)
    def restore_v2(prefix: Any, *args: Any, **options: Any) -> Any:
        return original(_checkpoint_to_read(overlay, prefix), *args, **options)

    ops.restore_v2 = restore_v2
    _wrap(overlay, ops, "write_file", 0, "filename", _OVERWRITE)


def _patch_tf_summaries(overlay: Overlay, ops: Any) -> None:
    original = ops.create_summary_file_writer

    @wraps(original)
    def create_summary_file_writer(writer: Any, logdir: Any, *args: Any, **options: Any) -> Any:
        folder = _local_path(logdir)
        if not folder:
            return original(writer, logdir, *args, **options)
        os.makedirs(folder, exist_ok=True)
        folder = overlay.locate(folder).actual
        # TensorFlow chooses the name of the event file.
        with overlay.log:
            before = set(posix.listdir(folder))
            overlay.note_mtime(folder)
            result = original(writer, logdir, *args, **options)
            for name in set(posix.listdir(folder)) - before:
                if name.startswith("events.out.tfevents."):
                    overlay.claim(f"{folder}/{name}")
        return result

    ops.create_summary_file_writer = create_summary_file_writer
