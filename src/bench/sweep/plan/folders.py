"""Where config files lie. It imports nothing heavy, so that --help can use it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import bench
from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import user_path

YAML_ENDINGS = (".yaml", ".yml")


def builtin_folder() -> Path:
    package = Path(bench.__file__).parent
    in_wheel = package / "conf"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "conf"


def builtin_options(group: str) -> list[str]:
    """With those that other packages add."""
    names = [path.stem for path in (builtin_folder() / group).glob("*.yaml")]
    if config := TrialConfig().groups().get(group):
        names += config.registry.plugins
    return sorted(names)


def user_folders(given: Sequence[str]) -> list[Path]:
    """Of two options with one name, Hydra would silently take the first."""
    folders = list(dict.fromkeys(user_path(name).absolute() for name in given))
    builtin = builtin_folder()
    groups = [path.relative_to(builtin) for path in sorted(builtin.rglob("*")) if path.is_dir()]
    first: dict[Path, Path] = {}
    for folder in (builtin, *folders):
        if not folder.is_dir():
            raise InputError(f"--config-dir: {folder} is not a folder. Check the name.")
        for path in (p for group in groups for p in sorted((folder / group).glob("*.y*ml"))):
            other = first.setdefault(path.relative_to(folder).with_suffix(""), path)
            if other != path and path.is_file() and not (other.exists() and other.samefile(path)):
                whose = "a built-in option" if builtin in other.parents else other
                raise InputError(f"{path} has the name of {whose} and would be ignored. Rename it.")
    return [folder for folder in folders if not folder.samefile(builtin)]


def shadowed_notes(folders: Sequence[str]) -> Iterator[str]:
    """The folder may be another Hydra app's too, so its main file is no error."""
    for folder in folders:
        for path in sorted(builtin_folder().glob("*.yaml")):
            if (own := Path(folder, path.name)).exists():
                yield (
                    f"{own} is ignored, since bench has a {path.name} of its own. To use its "
                    "settings, move it to experiment/NAME.yaml and add +experiment=NAME."
                )
