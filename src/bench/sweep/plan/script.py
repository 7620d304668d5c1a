"""The settings of a cell that runs a script. What is not given leaves the script as it is."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path

from omegaconf import DictConfig

from bench.core.config import TrialConfig
from bench.core.errors import InputError, nearest_hint
from bench.core.groups import DatasetConfig, DeterminismConfig, LoaderConfig
from bench.core.script import DATA, placeholders, split_variables
from bench.sweep.plan.schema import SweepWide, is_within, settings

_AS_WRITTEN = "script"
_DEFAULT_OPTIONS = {
    "framework": "pytorch",
    "model": "resnet18",
    "optimizer": "sgd",
    "schedule": "constant",
    "device": "auto",
}
# What only bench's own loop would obey.
_OF_OWN_LOOP = (
    *_DEFAULT_OPTIONS,
    *("task", "batch_size", "image_size", "aug_load", "precision", "channels_last", "compile"),
    *("cuda_graphs", "profile", "forward", "loss", "hooks", "meters", "output", "plots", "eval"),
    *("checkpoint", "weights", "parallel", "loader.shuffle_buffer", "loader.factory"),
    *("loader.options", "sagemaker.instance_count", "accumulate", "transform", "step", "text"),
)
# Their values come from the defaults of other options.
_FILLED_IN = ("optimizer", "schedule", "model", "image_size", "device.index")
_FOR_WORKERS = ("prefetch", "persistent_workers")


def settle_script(config: TrialConfig, given: Collection[str], on_sagemaker: bool) -> list[str]:
    """`given` are the keys that were typed or swept. Return those that this cell does not read."""
    if not config.runs_script:
        _refuse_script_keys(config, given)
        return []
    _check_command(config)
    _refuse_own_loop_keys(config, given, on_sagemaker)
    if config.scenario.entry is None:
        raise InputError(f"stage={config.stage} cannot run a script. Leave out one of them.")
    _settle_data(config, given)
    _settle_determinism(config, given)
    return _settle_loader(config, given)


def script_name(config: TrialConfig) -> str:
    """What a sweep's only cell is called."""
    words = config.hider().text(config.script.command or "").replace("'", "").split()
    modules = [name for flag, name in itertools.pairwise(words) if flag == "-m"]
    files = [Path(word).name for word in words if word.endswith((".py", ".sh"))]
    return [*files, *modules, "the script"][0]


def script_notes(config: TrialConfig, wide: SweepWide, master: DictConfig) -> list[str]:
    """It also refuses what this launcher could not do."""
    if not config.runs_script or config.on_sagemaker:
        return []
    is_local = master.hydra.runtime.choices["hydra/launcher"] == "local"
    if is_local:
        _check_program(config)
    if not config.script.guard:
        return ["With script.guard=false, every trial writes what the script writes, for good."]
    shared = "Trials that run at the same time in one folder would see each other's checkpoints."
    if is_local and wide.sweep.parallelism > 1:
        raise InputError(f"{shared} Leave out sweep.parallelism, or add script.guard=false.")
    return [] if is_local else [f"{shared} Have the launcher run one at a time."]


def _check_program(config: TrialConfig) -> None:
    variables, words = split_variables(config.command())
    program = words[0]
    if config.has_own_python or shutil.which(program, path=variables.get("PATH")):
        return
    if Path(program).is_file():
        interpreter = "python" if program.endswith(".py") else "bash"
        raise InputError(f"{program} is no program here. Write `-- {interpreter} {program}`.")
    hint = "Check its name, and activate the environment that the script runs in."
    if " " in program:
        hint = "Leave the quotes off the command. For pipes and `&&`, write `-- sh -c '...'`."
    raise InputError(f"There is no program {program!r} to run. {hint}")


def _refuse_script_keys(config: TrialConfig, given: Collection[str]) -> None:
    keys = [key for key in given if is_within(key, ["args", "script"]) and key != "script.command"]
    keys += [f"args.{name}" for name in config.args]
    for key in ("loader", "determinism"):
        if config.groups()[key].name == _AS_WRITTEN:
            keys.append(f"{key}={_AS_WRITTEN}")
    if keys:
        raise InputError(f"{keys[0]} is for a script. End the command with `-- python train.py`.")
    if config.loader.prefetch is None:
        raise InputError("loader.prefetch=null is not possible. Give a whole number, at least 1.")


def _check_command(config: TrialConfig) -> None:
    command = config.script.command or ""
    try:
        names = placeholders(command)
    except ValueError as error:
        raise InputError(f"script.command cannot be split into words ({error}).") from None
    if DATA in config.args:
        raise InputError(
            f"args.{DATA} cannot be set, since {{{DATA}}} is the dataset's folder. Use "
            "dataset=folder dataset.path=FOLDER, or another name."
        )
    for name, value in config.args.items():
        if name not in names:
            hint = nearest_hint(name, names).replace("mean ", "mean args.")
            raise InputError(
                f"args.{name} has no effect, since the command has no {{{name}}}. {hint}"
                f"Write it where the value goes, as in `--{name} {{{name}}}`."
            )
        if isinstance(value, (dict, list)):
            raise InputError(
                f"args.{name} takes one word. Quote it, as in \"args.{name}='[1,2]'\"."
            )
    for name in names:
        if name != DATA and name not in config.args:
            raise InputError(
                f"The command has {{{name}}}, and nothing fills it. Add args.{name}=VALUE, or "
                f"write {{{{{name}}}}} for the text itself."
            )
    if not split_variables(config.command())[1]:
        raise InputError("The command names no program. Write it as in `-- python train.py`.")


def _refuse_own_loop_keys(config: TrialConfig, given: Collection[str], on_sagemaker: bool) -> None:
    keys = [key for key in given if is_within(key, _OF_OWN_LOOP)]
    keys += [key for key, name in _DEFAULT_OPTIONS.items() if config.groups()[key].name != name]
    for item, default in zip(settings(config), settings(TrialConfig()), strict=False):
        is_changed = item.key == default.key and item.value != default.value
        if is_changed and is_within(item.key, _OF_OWN_LOOP) and not is_within(item.key, _FILLED_IN):
            keys.append(item.key)
    if config.loader.name not in (_AS_WRITTEN, "pytorch-cpu") or (
        "loader" in given and config.loader.name != _AS_WRITTEN
    ):
        keys.append("loader")
    if on_sagemaker:  # it chooses the image
        keys = [key for key in keys if key != "framework"]
    if keys:
        name = keys[0].rpartition(".")[2]
        raise InputError(
            f"{keys[0]} has no effect on a script, which chooses that itself. If it has an option "
            f"for it, use args.{name}=A,B and put {{{name}}} in its command."
        )


def _settle_data(config: TrialConfig, given: Collection[str]) -> None:
    if DATA in placeholders(config.script.command or ""):
        if config.dataset.is_absent:
            raise InputError(f"dataset=none has no folder for {{{DATA}}}. Choose another dataset.")
        if not config.data_source.option.has_folder:
            name = config.data_source.name
            raise InputError(
                f"data_source={name} has no folder for a script. Use file or fastfile."
            )
        return
    keys = [key for key in given if is_within(key, ["dataset", "data_source"])]
    if config.dataset.name not in ("sample", "none") or config.data_source.name != "local":
        keys.append("dataset" if config.data_source.name == "local" else "data_source")
    if keys and not config.dataset.is_absent:
        raise InputError(
            f"{keys[0]} has no effect, since the command has no {{{DATA}}}. Write that where the "
            f"script takes its data, as in `-- python train.py --data {{{DATA}}}`."
        )
    config.dataset = DatasetConfig.of("none")


def _settle_determinism(config: TrialConfig, given: Collection[str]) -> None:
    has_seed = bool({"seed", "vary_seed"} & set(given)) or config.seed != TrialConfig.seed
    is_given = any(is_within(key, ["determinism"]) for key in given)
    if config.determinism.name == "seeded" and not is_given and not has_seed:
        config.determinism = DeterminismConfig(_AS_WRITTEN, {"option": _AS_WRITTEN}, seeded=False)
    if config.determinism.is_left_to_script and {"seed", "vary_seed"} & set(given):
        raise InputError("A seed has no effect with determinism=script. Add determinism=seeded.")


def _settle_loader(config: TrialConfig, given: Collection[str]) -> list[str]:
    loader = config.loader
    if loader.name != _AS_WRITTEN:
        loader.name, loader.impl = _AS_WRITTEN, {"option": _AS_WRITTEN}
        if "loader.prefetch" not in given and loader.prefetch == LoaderConfig.prefetch:
            loader.prefetch = None
    if loader.workers != 0:
        return []
    loader.prefetch = None
    loader.own_keys.pop("persistent_workers", None)
    return [f"loader.{name}" for name in _FOR_WORKERS]
