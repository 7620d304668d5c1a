"""One file over HTTP, resumed from where an earlier attempt stopped."""

import hashlib
import http.client
import shutil
import time
import urllib.error
import urllib.request
from pathlib import Path

from bench.core.errors import InputError
from bench.data.cache import locked, use
from bench.data.work import Progress, Say
from bench.host.memory import MB

# In a row, without a byte gained.
_ATTEMPTS = 4
_TIMEOUT_SECONDS = 30
_REMEDY = "Try again, name a mirror with dataset.url, or give a copy as dataset.archive."


def download(url: str, target: Path, md5: str, say: Say) -> Path:
    partial = target.with_name(f"{target.name}.part")
    use(target)
    with locked(target):
        if target.exists():
            return target
        resumed = _size(partial) > 0
        _fetch(url, partial, say)
        if resumed and md5_of(partial) != md5:  # the earlier part may be from another address
            partial.unlink()
            _fetch(url, partial, say)
        if (found := md5_of(partial)) != md5:
            partial.unlink()
            raise InputError(f"{url} has the MD5 checksum {found}, and {md5} is right. {_REMEDY}")
        partial.rename(target)
    return target


def md5_of(path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch(url: str, partial: Path, say: Say) -> None:
    failures, most = 0, _size(partial)
    while True:
        try:
            return _append(url, partial, say)
        except (OSError, http.client.HTTPException, ValueError) as error:
            status = error.code if isinstance(error, urllib.error.HTTPError) else 0
            if status == 416:  # nothing is left to send
                return None
            failures = 0 if _size(partial) > most else failures + 1
            most = max(most, _size(partial))
            hopeless = (400 <= status < 500 and status != 429) or isinstance(error, ValueError)
            if hopeless or failures == _ATTEMPTS:
                kept = f" The {most / MB:.1f} MB so far are kept." if most else ""
                cause = error if status else getattr(error, "reason", error)
                raise InputError(f"Cannot download {url}: {cause}.{kept} {_REMEDY}") from None
            time.sleep(0.25 * 2**failures)


def _append(url: str, partial: Path, say: Say) -> None:
    have = _size(partial)
    headers = {"User-Agent": "bench"}
    if have:
        headers["Range"] = f"bytes={have}-"
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
        have = have if reply.status == 206 else 0  # a server may ignore the range
        length = reply.headers.get("Content-Length")
        total = have + int(length) if length else None
        if total and total - have > shutil.disk_usage(partial.parent).free:
            raise InputError(
                f"{url} needs {total / MB:.0f} MB, which {partial.parent} does not have. "
                "Set BENCH_CACHE to a folder with room."
            )
        size = f" ({total / MB:.1f} MB)" if total else ""
        resumed = f", from {have / MB:.1f} MB on" if have else ""
        say(f"Downloading {url}{size}{resumed}.")
        progress = Progress(say, "Downloading", total, have)
        with partial.open("ab" if have else "wb") as file:
            while chunk := reply.read1(1 << 20):
                file.write(chunk)
                progress.add(len(chunk))
    if total and _size(partial) < total:
        raise ConnectionError("the connection closed early")
