"""A dataset in S3: downloaded first, streamed through a read-only mount, or read by request."""

import contextlib
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bench.core.errors import CannotRunError, WorkloadError
from bench.core.groups import DataSourceConfig
from bench.data.index import files_of
from bench.data.s3 import S3Storage
from bench.data.sources.local import note_file_system
from bench.data.sources.source import Request, Source, needs_storage_reads, warn_of_drops
from bench.data.storage import fetch
from bench.data.work import ahead
from bench.host.disks import await_mount, unmount, why_no_fuse
from bench.host.folders import is_local_disk
from bench.host.memory import MB

_RCLONE_OPTIONS = [
    "--read-only",
    "--config=/dev/null",
    "--s3-env-auth",
    "--s3-no-check-bucket",
    # The data does not change, so one listing serves, and each open costs one request.
    "--dir-cache-time=10000h",
    "--attr-timeout=10000h",
    "--poll-interval=0",
    "--no-modtime",
    "--no-checksum",
    "--use-server-modtime",
    # Names are passed as they are.
    "--s3-encoding=Slash,InvalidUtf8",
    "--low-level-retries=4",
]


@contextlib.contextmanager
def downloaded(request: Request) -> Iterator[Source]:
    config, report = request.config, request.report
    folder = request.scratch / "data"
    size = sum(split.bytes for split in request.splits)
    free = shutil.disk_usage(request.scratch).free
    if size > free:
        raise WorkloadError(
            f"The download needs {size / MB:.0f} MB, and {request.scratch.parent} has "
            f"{free / MB:.0f}. Choose another folder with data_source.scratch."
        )
    connections = config.connections or 1
    store = S3Storage(request.dataset.root, config.endpoint, connections)
    store.on_drop = lambda: warn_of_drops(report)
    began = time.perf_counter()
    fetch(store, files_of(request.splits), folder, connections, lambda _: report.tick())
    report.metrics(download_sec=time.perf_counter() - began, bytes_downloaded=size)
    kind = note_file_system(str(folder), report)
    if kind and not is_local_disk(kind):
        what = "is RAM" if kind in ("tmpfs", "ramfs") else "is no local disk"
        report.warn(
            "not_a_disk",
            f"The dataset was downloaded to {kind}, which {what}, so this is not the speed of the "
            "machine's disk. Name a folder on that disk with data_source.scratch.",
        )
    yield Source(str(folder))


class Streamed(Source):
    """Each file is a request, made by the process that wants it."""

    is_folder = cached = False

    def __init__(self, root: str, endpoint: str | None) -> None:
        super().__init__(root)
        self._endpoint = endpoint
        self._stores: dict[int, S3Storage] = {}
        self._store()

    def _store(self) -> S3Storage:
        """A forked worker must not share its parent's connections."""
        if os.getpid() not in self._stores:
            self._stores[os.getpid()] = S3Storage(self.root, self._endpoint)
        return self._stores[os.getpid()]

    def open(self, name: str, buffer: int = 1 << 20) -> BinaryIO:
        return self._store().open(name, buffer)

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        return self._store().read(name, start, end)


@contextlib.contextmanager
def streamed(request: Request) -> Iterator[Source]:
    needs_storage_reads(request.config, request.dataset.layout.format)
    yield Streamed(request.dataset.root, request.config.endpoint)


def check_mountable(config: DataSourceConfig, format: str) -> None:
    needs_storage_reads(config, format)
    if why := why_no_fuse():
        raise CannotRunError(f"data_source={config.name} needs FUSE, and {why}")


@contextlib.contextmanager
def mounted(request: Request) -> Iterator[Source]:
    check_mountable(request.config, request.dataset.layout.format)
    store = S3Storage(request.dataset.root, request.config.endpoint)
    point = request.scratch / "mount"
    # rclone would hide a wrong key or address behind "Input/output error".
    store.read(request.splits[0].files[0], 0, 1)
    point.mkdir()
    began = time.perf_counter()
    rclone = subprocess.Popen(_rclone_command(store, point), env=_rclone_environment())
    try:
        if not await_mount(rclone, point):
            raise WorkloadError("rclone could not mount the bucket. The trial's log says why.")
        source = Source(str(point))
        # rclone has the kernel drop a file's pages whenever it is opened.
        source.cached = False
        source.helpers = (rclone.pid,)
        folders = {name.rpartition("/")[0] for split in request.splits for name in split.files}
        for _ in ahead(os.listdir, map(source.path, sorted(folders)), 16):
            request.report.tick()
        request.report.metrics(mount_sec=time.perf_counter() - began)
        yield source
    finally:
        unmount(point)
        rclone.kill()
        rclone.wait()


def _rclone_command(store: S3Storage, point: Path) -> list[str]:
    region = store.client.meta.region_name
    if str(store.endpoint).endswith((".amazonaws.com", ".amazonaws.com.cn")):
        where = ["--s3-provider=AWS"]
        # boto3 follows a bucket to its region, and rclone must be told.
        with store.explained():
            reply = store.client.head_bucket(Bucket=store.bucket)
        region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", region)
    else:
        where = ["--s3-provider=Other", f"--s3-endpoint={store.endpoint}"]
    mount = ["rclone", "mount", f":s3:{store.bucket}/{store.prefix}", str(point)]
    return [*mount, *where, f"--s3-region={region}", *_RCLONE_OPTIONS]


def _rclone_environment() -> dict[str, str]:
    """rclone fails on AWS_CA_BUNDLE, and a user's own RCLONE_* would change what is measured."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RCLONE_")}
    if bundle := environment.pop("AWS_CA_BUNDLE", None):
        environment["RCLONE_CA_CERT"] = bundle
    return environment
