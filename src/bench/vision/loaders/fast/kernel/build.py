"""Compile the kernel. Installing bench does so, and so does running this file.

It imports nothing of bench's, since the build backend runs it before bench is installed.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
# Signed overflow wraps, since a damaged file may hold coefficients of any size.
FLAGS = ["-O3", "-std=gnu11", "-fwrapv", "-fno-math-errno", "-fno-trapping-math"]
if platform.machine() == "x86_64":
    FLAGS += ["-mavx2", "-mbmi2", "-mfma"]


class BuildError(Exception):
    pass


def library_name() -> str:
    """It depends on the sources, so that a library from before a `git pull` is never loaded."""
    sources = b"".join(file.read_bytes() for file in sorted(FOLDER.glob("*.[ch]")))
    return (
        f"kernel-{sys.platform}-{platform.machine()}-{hashlib.sha256(sources).hexdigest()[:12]}.so"
    )


def build(folder: Path = FOLDER) -> Path:
    """Write the library into that folder, in place of any earlier one."""
    library = folder / library_name()
    unfinished = library.with_suffix(f".{os.getpid()}.so")
    command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS, "-shared", "-fPIC"]
    command += ["-fvisibility=hidden", *map(str, sorted(FOLDER.glob("*.c")))]
    try:
        done = subprocess.run(
            [*command, "-o", str(unfinished), "-lm"], capture_output=True, text=True, check=False
        )
    except OSError as error:
        raise BuildError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode or not unfinished.exists():
        raise BuildError(f"{command[0]} failed. {done.stderr}".strip())
    unfinished.replace(library)
    for earlier in set(folder.glob("kernel-*.so")) - {library}:
        earlier.unlink()
    return library


if __name__ == "__main__":
    try:
        print(f"Built {build()}")
    except BuildError as error:
        sys.exit(f"The kernel was not built: {error}\nInstall gcc or clang, or name one in CC.")
