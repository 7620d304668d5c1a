"""A real MLflow server, and a front for it that fails on request."""

import contextlib
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading

from support import free_port, wait_for

HOST = "127.0.0.1"


@contextlib.contextmanager
def mlflow_server(folder):
    """Gives its address. The folder holds its store."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
    command += [f"--host={HOST}", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    with (folder / "log.txt").open("wb") as log:
        server = subprocess.Popen(
            [*command, f"--artifacts-destination={folder}/artifacts"],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def answers():
        assert server.poll() is None, (folder / "log.txt").read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    try:
        wait_for(answers)
        yield f"http://{HOST}:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class Front(socketserver.ThreadingTCPServer):
    """Its `fault` is None, `hangs` or `errs`."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, address, port=0):
        super().__init__((HOST, port), _Relay)
        self.upstream, self.fault, self.ends = (HOST, int(address.rpartition(":")[2])), None, []
        self.uri = f"http://{HOST}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.die()

    def die(self):
        self.shutdown()
        self.server_close()
        for end in self.ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(self.server.upstream) as behind:
            self.server.ends += [self.request, behind]
            for end in (self.request, behind):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=[behind], daemon=True).start()
            while chunk := self.request.recv(1 << 20):
                if self.server.fault is None:
                    behind.sendall(chunk)
                elif self.server.fault == "errs" and b" HTTP/1.1\r\n" in chunk:
                    self.request.sendall(b"HTTP/1.1 503 Unavailable\r\nContent-Length: 0\r\n\r\n")

    def _answer(self, behind):
        with contextlib.suppress(OSError):
            while chunk := behind.recv(1 << 20):
                self.request.sendall(chunk)
            self.request.shutdown(socket.SHUT_RDWR)
