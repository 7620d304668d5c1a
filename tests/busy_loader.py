"""A loader that keeps a core busy, and can be told to wait in several ways."""

import fcntl
import os
import socket
import threading
import time
from pathlib import Path

import numpy as np


def _delay_end_of_window():
    """The trial is then stopped after it has made that event, and before it has sent it."""
    from bench.core.channel import Channel

    send = Channel.send

    def send_late(channel, event):
        if event.kind == "phase" and event.name == "pause":
            until = time.thread_time() + 0.3
            while time.thread_time() < until:
                pass
        send(channel, event)

    Channel.send = send_late


class Loader:
    def __init__(self, context):
        self.kind = context.options.get("kind", "busy")
        if self.kind == "locks":
            self.lock = Path("lock").open("w")  # noqa: SIM115 - held until the trial ends
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        elif self.kind == "reports_late":
            _delay_end_of_window()
        elif self.kind == "connects":
            self.connection = socket.create_connection(("127.0.0.1", context.options["port"]))

    def __iter__(self):
        with Path("batches.txt").open("a", buffering=1) as log:
            while True:
                self.work()
                print(os.getpid(), file=log)
                yield np.zeros((4, 2), np.float32), np.zeros(4, np.int64)

    def work(self):
        if self.kind == "spins":
            until = time.monotonic() + 0.5
            while time.monotonic() < until:
                pass
        elif self.kind != "instant":
            sum(range(200_000))
        if self.kind == "sleeps":
            time.sleep(0.02)
        elif self.kind == "waits":
            threading.Event().wait(0.02)
