"""Tells whether two sweeps had the same credential, without either holding it.

A fingerprint is an HMAC under a random key that stays on this machine, so whoever receives a sweep
cannot test guesses against it.
"""

import functools
import hmac
import os
from collections.abc import Iterable
from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.secrets import HIDDEN
from bench.data.cache import built_once
from bench.host.folders import cache_root
from bench.sweep.plan.hiding import true_value


def fingerprints(config: TrialConfig, axes: dict[str, str]) -> dict[str, str]:
    """By key, for each value that is hidden: the machine's mark, a colon, and the value's."""
    shown: Iterable[tuple[str, object]] = (*config.params().items(), *axes.items())
    keys = [key for key, value in shown if HIDDEN in str(value)]
    return {key: f"{_signed('')}:{_signed(f'{key}={true_value(config, key)}')}" for key in keys}


def _signed(text: str) -> str:
    return hmac.new(_key(cache_root()), text.encode(), "sha256").hexdigest()[:16]


@functools.cache
def _key(cache: Path) -> bytes:
    def write(folder: Path) -> None:
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(32))

    try:
        return (built_once("fingerprint-key", write) / "key").read_bytes()
    except (OSError, InputError):  # as in a cache that another user made
        return os.urandom(32)
