"""The settings that make a timed loop into a training run."""

from dataclasses import dataclass
from typing import Any

from bench.contract.settings import setting

BUILT_IN_METERS = ("loss", "top1", "top5")


@dataclass
class Part:
    """Without a factory, bench's own is used."""

    factory: str | None = setting(None, path=True)
    options: dict[str, Any] = setting({})


@dataclass
class HooksConfig:
    factories: list[str] = setting([])
    options: dict[str, Any] = setting({})


@dataclass
class MetersConfig:
    # Each is a built-in name or a factory. None is the loss in training, and all built-in ones in
    # evaluation.
    train: list[str] | None = None
    eval: list[str] | None = None
    options: dict[str, Any] = setting({})


@dataclass
class EvalConfig:
    every_steps: int | None = setting(None, at_least=1)
    every_epochs: int | None = setting(None, at_least=1)
    # None is yes for a trial that evaluates on the way, or trains whole epochs on known data.
    final: bool | None = None
    # The meter that says which evaluation is the best, and whether the target is reached.
    metric: str | None = None
    target: float | None = None
    stop_at_target: bool | None = None

    @property
    def is_periodic(self) -> bool:
        return bool(self.every_steps or self.every_epochs)


@dataclass
class CheckpointConfig:
    enabled: bool = False
    every_epochs: int = setting(1, at_least=1)
    keep: int = setting(2, at_least=1)


@dataclass
class WeightsConfig:
    path: str | None = setting(None, path=True)
    torchvision: str | None = None
    reset_epoch: bool = True
    strict: bool = False

    @property
    def source(self) -> str | None:
        return self.path or self.torchvision


@dataclass
class ParallelConfig:
    hosts: int = setting(1, at_least=1, at_most=1024)
    host_index: int = setting(0, at_least=0)
    # HOST:PORT of the host with index 0.
    rendezvous: str | None = None
    sync_batch_norm: bool = False
    find_unused: bool = False
