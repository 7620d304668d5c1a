"""The other sweeps that run trials on this machine, as far as they share the user's cache."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from bench.host.folders import cache_root
from bench.host.temporary import held_folder, host_mark, living


@contextlib.contextmanager
def present(sweep_key: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(held_folder(_register(), sweep_key))
        yield


class Neighbours:
    def __init__(self, sweep_key: str) -> None:
        self.at_first = len(set(living(_register())) - {sweep_key})
        self._changed = _last_change()

    def were_there(self) -> bool:
        """At any time since this was made. One that came and went has changed the register."""
        return bool(self.at_first) or _last_change() != self._changed


def _register() -> Path:
    return cache_root() / "running" / host_mark()


def _last_change() -> int | None:
    try:
        return _register().stat().st_mtime_ns
    except OSError:
        return None
