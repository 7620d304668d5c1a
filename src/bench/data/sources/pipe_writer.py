"""The process at the writing end of `data_source=pipe`. Its task comes on standard input.

It is a module of its own so that it starts without importing NumPy.
"""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import BinaryIO

from bench.core.errors import InputError
from bench.data.s3 import S3Storage
from bench.data.work import ahead

_BUFFER = 1 << 20


def serve(store: S3Storage, folder: Path, split: str, shards: list[tuple[str, int]]) -> None:
    for number in itertools.count():
        # The next exists before this one can end, so its reader never has to look for it.
        os.mkfifo(folder / f"{split}_{number + 1}")
        # A reader may leave in the middle of a pass.
        with (
            contextlib.suppress(BrokenPipeError),
            (folder / f"{split}_{number}").open("wb") as pipe,
        ):
            with contextlib.suppress(OSError, AttributeError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _BUFFER)
            try:
                _one_pass(store, shards, pipe)
            except InputError as error:
                (folder / "error").write_text(str(error), "utf-8", "replace")


def _one_pass(store: S3Storage, shards: list[tuple[str, int]], pipe: BinaryIO) -> None:
    # The next shard is asked for while this one is copied.
    with contextlib.closing(ahead(store.open, (name for name, _ in shards), 2, 1)) as streams:
        for stream in streams:
            with stream:
                shutil.copyfileobj(stream, pipe, _BUFFER)


def main() -> None:
    task = json.loads(sys.stdin.readline())
    store = S3Storage(task["uri"], task["endpoint"])
    store.on_drop = Path(task["folder"], "dropped").touch
    for split, shards in task["splits"].items():
        arguments = (store, Path(task["folder"]), split, shards)
        threading.Thread(target=serve, args=arguments, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
