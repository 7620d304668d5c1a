"""The settings of a cell that trains on text. One option for text chooses the others."""

from collections.abc import Collection
from pathlib import Path

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.formats import format_named
from bench.core.groups import DatasetConfig, Group

# By group: the usual default, and the one for text.
_DEFAULTS = {
    "dataset": ("sample", "text-sample"),
    "loader": ("pytorch-cpu", "text"),
    "model": ("resnet18", "causal-lm"),
}
_SAMPLE_DOCUMENTS = 4096


def settle_text(config: TrialConfig, given: Collection[str], on_sagemaker: bool) -> None:
    """`given` are the keys that were typed or swept."""
    groups = {key: config.groups()[key] for key in _DEFAULTS}
    chosen = [f"{key}={group.name}" for key, group in groups.items() if group.option.is_text]
    chosen += [key for key in given if key.startswith("text.")]
    if format_named(config.dataset.format).is_text and not chosen:
        raise InputError(f"dataset.format={config.dataset.format} is for text. Use dataset=text.")
    if not chosen or config.runs_script:
        return
    if config.loader.is_opaque:  # it reads the files, and makes the batches, in its own way
        _check_own_loader(config)
    else:
        _choose_others(config, chosen[0], given)
    if config.dataset.option.is_text and config.dataset.is_reshaped:
        raise InputError(
            "Text is read as it is stored. Leave out dataset.format, dataset.shard_size, "
            "dataset.gzip, dataset.copies and dataset.val_fraction."
        )
    config.text.tokenizer = _anchored("text.tokenizer", config.text.tokenizer, on_sagemaker)
    if config.model.option.is_text:
        config.model.arch = _anchored("model.arch", config.model.arch, on_sagemaker)


def _choose_others(config: TrialConfig, chosen: str, given: Collection[str]) -> None:
    for key, (usual, for_text) in _DEFAULTS.items():
        group = config.groups()[key]
        if group.name == usual and key not in given:
            _choose(group, for_text, given)
        elif key == "dataset" and group.name == "folder":
            group.name, group.impl = "text", {"option": "text"}
        elif not (group.option.is_text or "factory" in group.option.reads):
            raise InputError(
                f"{chosen} is for text, and {key}={group.name} is for images. Use {key}={for_text}."
            )


def _choose(group: Group, name: str, given: Collection[str]) -> None:
    group.name, group.impl = name, {"option": name}
    if isinstance(group, DatasetConfig) and "dataset.count" not in given:
        group.count = _SAMPLE_DOCUMENTS


def _check_own_loader(config: TrialConfig) -> None:
    if config.builds_model and config.model.option.is_text and not config.takes_any_batch:
        raise InputError(
            f"model={config.model.name} takes the batches of loader=text. For those of your own "
            "loader, add forward.factory or step.factory."
        )


def _anchored(key: str, name: str | None, on_sagemaker: bool) -> str | None:
    """A name on the Hub stays as it is, and a path is made absolute."""
    if name is None:
        return None
    path = Path(name).expanduser()
    if not path.exists():
        if name.startswith((".", "/", "~")) or name.endswith(".json"):
            raise InputError(f"{key}: {name} does not exist. Check the name and current folder.")
        return name
    if on_sagemaker:
        raise InputError(f"A SageMaker job cannot read {key}={name}. Give its name on the Hub.")
    return str(path.resolve())
