"""Checks and completes the settings that depend on each other, or on where a trial runs."""

import datetime
import math
import re
from pathlib import Path
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError, choices_hint
from bench.core.formats import ANY_FORMAT
from bench.core.sections import BUILT_IN_METERS, SageMakerConfig


def settle_place(config: TrialConfig, on_sagemaker: bool) -> list[str]:
    """Return the keys that have no effect there."""
    if on_sagemaker and not config.on_sagemaker:
        raise InputError("hydra/launcher=sagemaker needs sagemaker.instance_type. Give it one.")
    if on_sagemaker and config.data_source.option.channel.kind == "None":
        raise InputError(
            f"data_source={config.data_source.name} is none of SageMaker's input modes. Use "
            "data_source=fastfile."
        )
    if not on_sagemaker:
        config.sagemaker = SageMakerConfig()
        config.data_source.impl.pop("in_job", None)
    elif not config.dataset.is_absent:
        config.data_source.impl["in_job"] = True
    _settle_price(config)
    return [] if on_sagemaker else ["sagemaker", "cost.prices"]


def _settle_price(config: TrialConfig) -> None:
    cost = config.cost
    for instance, price in cost.prices.items():
        if type(price) not in (int, float) or not 0 < price < math.inf:
            raise InputError(
                f"cost.prices: {instance} has no price above 0. Write it in dollars an hour, as "
                "in '+cost.prices={ml.g6.2xlarge:1.25}'."
            )
    cost.usd_per_hour = cost.prices.get(str(config.sagemaker.instance_type), cost.usd_per_hour)
    if cost.usd_per_hour:
        cost.price_source = cost.price_source or "given"
        cost.price_date = cost.price_date or datetime.date.today().isoformat()


_PLOT_KEYS = ("x", "y", "title", "xlabel", "ylabel")


def settle_training(config: TrialConfig) -> None:
    _check_own_data(config)
    _check_names(config)
    _settle_hosts(config)
    if not config.scenario.is_whole and config.world_size > 1:
        raise InputError("A stage is measured on one device. Leave out device.count, or stage.")
    config.plots = {name: _plot(name, plot) for name, plot in config.plots.items()}
    if config.builds_model:
        _settle_weights(config)
        _settle_evaluation(config)
    if config.trains:
        _check_length(config)
        _check_own_step(config)


def _check_own_data(config: TrialConfig) -> None:
    dataset = config.dataset
    if dataset.format == ANY_FORMAT and dataset.is_reshaped:
        raise InputError(
            "dataset.format=any has no samples that bench could copy or hold out. Leave out "
            "dataset.copies and dataset.val_fraction."
        )
    if not dataset.is_absent:
        return
    if not config.loader.is_opaque:
        raise InputError(
            f"dataset={dataset.name} has nothing for loader={config.loader.name} to read. "
            "Add loader=custom and loader.factory, or choose another dataset."
        )
    if dataset.is_reshaped or config.data_source.name != "local" or config.data_source.cache:
        raise InputError(
            f"dataset={dataset.name} has no files to convert, split or serve. Leave out "
            "data_source and the dataset.* keys."
        )


def _check_names(config: TrialConfig) -> None:
    for key, entries in (("train", config.meters.train), ("eval", config.meters.eval)):
        for entry in entries or ():
            if ":" not in str(entry) and entry not in BUILT_IN_METERS:
                raise InputError(
                    f"meters.{key}: there is no meter {entry}. "
                    f"{choices_hint(str(entry), BUILT_IN_METERS)} Your own is FILE.py:NAME."
                )
    for entry in config.hooks.factories:
        if not isinstance(entry, str) or ":" not in entry:
            raise InputError(f"hooks.factories: {entry} names no hook. Write FILE.py:NAME.")


def _settle_hosts(config: TrialConfig) -> None:
    parallel = config.parallel
    if config.on_sagemaker:
        if parallel.hosts > 1 or parallel.host_index or parallel.rendezvous:
            raise InputError(
                "SageMaker chooses the hosts. Give sagemaker.instance_count in place of "
                "parallel.hosts, parallel.host_index and parallel.rendezvous."
            )
        parallel.hosts = config.sagemaker.instance_count
        return
    address = re.fullmatch(r"[^\s:]+:(\d{1,5})", parallel.rendezvous or "")
    if (parallel.hosts > 1 or parallel.rendezvous) and not (
        address and 0 < int(address[1]) < 65536
    ):
        raise InputError(
            "Several hosts need parallel.rendezvous=HOST:PORT, which is where the host with "
            "parallel.host_index=0 is to listen."
        )
    if parallel.host_index >= parallel.hosts:
        raise InputError(
            f"parallel.host_index={parallel.host_index} is not one of parallel.hosts="
            f"{parallel.hosts}. Count from 0."
        )


def _plot(name: str, plot: Any) -> dict[str, Any]:
    example = f"'+plots.{name}={{x:epoch,y:[train_loss,val_loss],title:Loss}}'"
    if not re.fullmatch(r"\w[\w-]{0,99}", str(name)):
        raise InputError(f"plots.{name} names a file, so use only letters, digits, - and _.")
    if not isinstance(plot, dict) or not plot.get("y"):
        raise InputError(f"plots.{name} has no y. Write it as {example}.")
    for key in plot.keys() - set(_PLOT_KEYS):
        raise InputError(
            f"There is no key plots.{name}.{key}. {choices_hint(str(key), _PLOT_KEYS)}"
        )
    ys, x = plot["y"] if isinstance(plot["y"], list) else [plot["y"]], plot.get("x", "step")
    if not all(isinstance(series, str) for series in (x, *ys)):
        raise InputError(f"plots.{name} takes the names of series, as in {example}.")
    return {key: str(value) for key, value in plot.items()} | {"x": x, "y": ys}


def _settle_weights(config: TrialConfig) -> None:
    weights = config.weights
    if weights.path and weights.torchvision:
        raise InputError("weights.path and weights.torchvision are both given. Leave one out.")
    if weights.path:
        weights.path = str(Path(weights.path).expanduser().resolve())
        if not Path(weights.path).is_file():
            raise InputError(f"weights.path: there is no file {weights.path}. Check the name.")
    if not weights.reset_epoch and not (weights.path and config.measure.epochs and config.trains):
        raise InputError(
            "weights.reset_epoch=false trains on from a checkpoint, so it needs weights.path, "
            "measure.epochs and task=train. Add them, or leave it out."
        )
    if weights.torchvision:
        if ".torchvision:" not in str(config.entry(config.model)):
            raise InputError(
                "weights.torchvision is for torchvision's models in PyTorch. Use a ResNet or "
                "model=torchvision, or give weights.path."
            )
        if not config.has_own_python:
            from bench.vision.models.torchvision import published_weights

            published_weights(config)


def _settle_evaluation(config: TrialConfig) -> None:
    settings = config.eval
    meters = BUILT_IN_METERS if config.meters.eval is None else config.meters.eval
    if settings.stop_at_target and settings.target is None:
        raise InputError("eval.stop_at_target needs eval.target. Add it.")
    if settings.target is not None and config.trains:
        settings.metric = settings.metric or ("top1" if "top1" in meters else "loss")
        if settings.metric in ("top1", "top5") and not 0 < settings.target <= 1:
            raise InputError(f"eval.target={settings.target:g} is no accuracy. Give one up to 1.")
        if not settings.is_periodic:
            settings.every_epochs = 1
    if settings.metric and settings.metric not in meters and set(meters) <= set(BUILT_IN_METERS):
        raise InputError(
            f"eval.metric={settings.metric} is none of meters.eval. "
            f"{choices_hint(settings.metric, meters)}"
        )
    if config.must_evaluate and not (config.loader.option.evaluates or config.loader.is_opaque):
        raise InputError(
            f"loader={config.loader.name} cannot go through a split, so it cannot evaluate. "
            "Choose another, or leave out eval.*."
        )


def _check_own_step(config: TrialConfig) -> None:
    of_built_in_step = {
        "accumulate": config.accumulate > 1,
        "optimizer.clip_norm": config.optimizer.clip_norm,
        "precision": config.precision != "fp32",
        "meters.train": set(config.meters.train or ()) - {"loss"},
    }
    for key in filter(of_built_in_step.get, of_built_in_step):
        if config.step.factory:
            raise InputError(
                f"{key} is for bench's own step, which step.factory replaces. Leave it out. To "
                "sweep such a setting in your step, use +step.options.NAME."
            )


def _check_length(config: TrialConfig) -> None:
    length, schedule = config.measure, config.schedule
    of_epochs = {
        "eval.every_epochs, which eval.target implies without eval.every_steps,": (
            config.eval.every_epochs
        ),
        "schedule.interval=epoch": schedule.interval == "epoch",
    }
    of_fixed_work = {
        "eval.every_steps": config.eval.every_steps,
        "schedule=cosine": schedule.name == "cosine",
    }
    for key, is_set in of_epochs.items():
        if is_set and not length.epochs:
            raise InputError(f"{key} needs whole epochs. Add measure.epochs=N.")
    for key, is_set in of_fixed_work.items():
        if is_set and not length.fixed_work:
            raise InputError(f"{key} needs fixed work. Add measure.steps=N or measure.epochs=N.")
