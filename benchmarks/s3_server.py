"""A real S3 server on loopback, and a proxy that delays each request to it. The tests use both."""

import contextlib
import os
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from pathlib import Path

HOST, BUCKET = "127.0.0.1", "bench"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextlib.contextmanager
def seaweedfs(folder: Path):
    """Gives its endpoint, once it has a bucket that takes objects."""
    weed = shutil.which("weed")
    if weed is None:
        raise RuntimeError("SeaweedFS's `weed` is not on the PATH. `make tools` installs it.")
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(8)]
        ports = iter([probe.getsockname()[1] for probe in probes])
    command = [weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3"]
    command += ["-master.telemetry=false", "-volume.max=64", "-master.volumeSizeLimitMB=1024"]
    command += ["-s3.port.iceberg=0", "-volume.minFreeSpace=100MiB"]
    for part in ("master", "volume", "filer", "s3"):
        port = next(ports)
        command += [f"-{part}.port={port}", f"-{part}.port.grpc={next(ports)}"]
    endpoint, log = f"http://{HOST}:{port}", folder / "log.txt"
    with log.open("wb") as file:
        server = subprocess.Popen(
            command, cwd=folder, stdout=file, stderr=file, env=os.environ | ENVIRONMENT
        )
    try:
        _make_bucket(endpoint, server, log)
        yield endpoint
    finally:
        server.kill()
        server.wait()


def _make_bucket(endpoint, server, log):
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
    once = Config(retries={"total_max_attempts": 1})
    client = boto3.client("s3", endpoint_url=endpoint, config=once, **keys)
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(BotoCoreError, ClientError):
            with contextlib.suppress(client.exceptions.BucketAlreadyOwnedByYou):
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
            return
        time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")


@contextlib.contextmanager
def proxy(endpoint: str, delay: float = 0.0, drop_after: int | None = None, refuses: bytes = b""):
    """Holds each request for `delay` seconds. Cuts each connection after so many bytes, and at
    once for a GET of what it `refuses`."""
    upstream = (HOST, int(endpoint.rpartition(":")[2]))

    def pump(source, sink, is_request):
        left = None if is_request else drop_after
        with contextlib.suppress(OSError):
            while left != 0 and (chunk := source.recv(min(1 << 20, left or 1 << 20))):
                if is_request and chunk.startswith((b"GET /", b"HEAD /")):
                    time.sleep(delay)
                if refuses and chunk.startswith(b"GET /") and refuses in chunk:
                    break
                sink.sendall(chunk)
                left = left and left - len(chunk)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(upstream) as server:
                for end in (server, self.request):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = (self.request, server, True)
                threading.Thread(target=pump, args=arguments, daemon=True).start()
                pump(server, self.request, False)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()
