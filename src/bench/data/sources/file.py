"""Everything is downloaded before training starts."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from bench.core.errors import WorkloadError
from bench.data.index import files_of
from bench.data.s3 import S3Storage
from bench.data.sources.local import note_file_system
from bench.data.sources.source import Request, Source, warn_of_drops
from bench.data.storage import fetch
from bench.host.memory import MB


@contextmanager
def downloaded(request: Request) -> Iterator[Source]:
    config, report, folder = request.config, request.report, request.scratch / "data"
    size, free = sum(s.bytes for s in request.splits), shutil.disk_usage(request.scratch).free
    if size > free:
        raise WorkloadError(
            f"The download needs {size / MB:.0f} MB, and {request.scratch.parent} has "
            f"{free / MB:.0f}. Choose another folder with data_source.scratch."
        )
    connections = config.connections or 1
    store = S3Storage(request.dataset.root, config.endpoint, connections)
    store.on_drop = lambda: warn_of_drops(report)
    began = perf_counter()
    fetch(store, files_of(request.splits), folder, connections, lambda _: report.tick())
    report.metrics(download_sec=perf_counter() - began, bytes_downloaded=size)
    note_file_system(str(folder), report)
    yield Source(str(folder))
