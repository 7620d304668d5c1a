"""A light MLflow server on loopback, for looking at runs."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from bench.core.errors import InputError
from bench.core.secrets import redact
from bench.host.processes import adopt_orphans, kill_descendants
from bench.tracking.client import connect, describe_failure

HOST = "127.0.0.1"
_USUAL_PORT = 5000
_START_SECONDS = 120


@contextlib.contextmanager
def serving(
    uri: str, artifacts: Path, port: int | None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Give the server's address once it answers, and leave none of its processes behind."""
    port = _free_port(port)
    try:
        connect(uri)
    except Exception as error:
        raise InputError(f"Cannot open {redact(uri)}: {describe_failure(error)}.") from None
    # By default MLflow starts 16 processes that take 2.5 GB, enough to disturb a running sweep.
    options = ["--workers=1", f"--host={HOST}", f"--port={port}"]
    command = [sys.executable, "-m", "mlflow", "server", *options]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # Not on the command line, where other users could read a password.
        "MLFLOW_BACKEND_STORE_URI": uri,
        "MLFLOW_ARTIFACTS_DESTINATION": artifacts.as_uri(),
    }
    adopt_orphans()
    with tempfile.TemporaryFile() as log:
        try:
            server = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            address = f"http://{HOST}:{port}"
            if not _comes_up(address, server):
                log.seek(0)
                said = redact(log.read().decode(errors="replace")[-2000:])
                raise InputError(f"The MLflow server did not start. It said:\n{said}")
            yield address, server
        finally:
            kill_descendants()


def _free_port(wanted: int | None) -> int:
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} is taken or not allowed. Give another, or leave out --port.")


def _comes_up(address: str, server: subprocess.Popen[bytes]) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), without_proxy.open(f"{address}/health", timeout=2):
            return True
        time.sleep(0.2)
    return False
