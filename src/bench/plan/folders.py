"""Where config files lie. It imports nothing heavy, so that --help can use it."""

from pathlib import Path

import bench
from bench.contract.errors import InputError


def builtin_folder() -> Path:
    package = Path(bench.__file__).parent
    in_wheel = package / "conf"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "conf"


def builtin_options(group: str) -> list[str]:
    return sorted(path.stem for path in (builtin_folder() / group).glob("*.yaml"))


def user_folder(given: str) -> Path:
    folder = Path(given).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(f"--config-dir: {folder} is not a folder.")
    # Hydra would silently prefer the built-in file.
    builtin = builtin_folder()
    for path in sorted(builtin.glob("*/*.yaml")):
        shadowed = folder / path.relative_to(builtin)
        if shadowed.exists() and not shadowed.samefile(path):
            raise InputError(
                f"{shadowed} has the name of a built-in option and would be ignored. Rename it."
            )
    return folder
