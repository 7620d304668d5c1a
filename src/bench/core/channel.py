"""Events between two processes, as lines of JSON over a pipe or a socket."""

import json
import os
import select
from typing import Any

from bench.core.events import Event, parse_event


def encode(content: dict[str, Any]) -> bytes:
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode() + b"\n"


class Channel:
    """It can be given to `select`, and leaves the closing of its descriptor to the caller."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unread = b""
        self._queued: list[Event] = []
        # Whether the other end has closed.
        self.is_closed = False

    def fileno(self) -> int:
        return self._descriptor

    def send(self, event: Event) -> None:
        line = encode(event.as_dict())
        while line:
            line = line[os.write(self._descriptor, line) :]

    def receive(self) -> list[Event]:
        """Read once, and return the events that are now whole. It blocks if nothing has come."""
        try:
            received = os.read(self._descriptor, 1 << 20)
        except ConnectionError:
            received = b""
        self.is_closed = not received
        *lines, self._unread = (self._unread + received).split(b"\n")
        return [event for line in lines if (event := parse_event(json.loads(line)))]

    def receive_one(self, timeout: float | None = None) -> Event | None:
        """None once the other end has closed. Raises TimeoutError. Do not mix with `receive`."""
        while not self._queued and not self.is_closed:
            if not select.select([self], [], [], timeout)[0]:
                raise TimeoutError
            self._queued = self.receive()
        return self._queued.pop(0) if self._queued else None
