"""The settings outside the config groups: of a training run, a SageMaker job, and its price."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bench.core.settings import setting

BUILT_IN_METERS = ("loss", "top1", "top5")


@dataclass
class Part:
    """Without a factory, bench's own is used."""

    factory: str | None = setting(None, path=True)
    options: dict[str, Any] = setting({})


@dataclass
class TextConfig:
    # A name on the Hugging Face Hub, or a folder. None makes a token of each byte.
    tokenizer: str | None = None
    # A longer document is cut into sequences of this many tokens.
    max_length: int = setting(512, at_least=2, at_most=10_000_000)
    batching: str = setting("pad", choices=("pad", "pad-max", "bucket", "pack"))
    # How many batches are sorted or packed together.
    pool: int = setting(50, at_least=1, at_most=100_000)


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


_LONGEST_RUN = 28 * 24 * 3600


@dataclass(frozen=True)
class Machine:
    """Where a trial runs, as far as its worker and its result need to know."""

    # As in "It would run here".
    where: str = "here"
    # Its type and region, if it is rented for this trial alone. Then the provider says what it
    # cost, and its host name means nothing.
    instance_type: str | None = None
    region: str | None = None

    @property
    def is_rented(self) -> bool:
        return self.instance_type is not None


@dataclass
class SageMakerConfig:
    # None for a trial that runs elsewhere. The default is in conf/config.yaml.
    instance_type: str | None = None
    instance_count: int = setting(1, at_least=1)
    framework_version: str | None = None
    py_version: str | None = None
    image_uri: str | None = None
    requirements: list[str] = setting([])
    files: list[str] = setting([])
    environment: dict[str, Any] = setting({})
    volume_size_gb: int = setting(100, at_least=1, at_most=16384)
    max_run_sec: int = setting(3600, at_least=1, at_most=_LONGEST_RUN)
    pack: str = setting("trial", choices=("trial", "round"))
    spot: bool = False
    max_wait_sec: int | None = setting(None, at_least=1, at_most=_LONGEST_RUN)
    warm_pool_sec: int = setting(0, at_least=0, at_most=3600)
    role: str | None = None
    region: str | None = None
    bucket: str = "sagemaker-{region}-{account}"
    prefix: str = "bench"
    subnets: list[str] = setting([])
    security_group_ids: list[str] = setting([])
    tags: dict[str, Any] = setting({})
    max_cost_usd: float | None = setting(None, above=0)

    @property
    def machine(self) -> Machine:
        if self.instance_type is None:
            return Machine()
        return Machine("on SageMaker", self.instance_type, self.region)

    @property
    def root(self) -> str:
        """Where in S3 all that bench writes goes."""
        return f"s3://{self.bucket}/{self.prefix.strip('/')}".rstrip("/")


HOUR = 3600


@dataclass
class CostConfig:
    # Of one machine.
    usd_per_hour: float | None = setting(None, above=0)
    # By instance type.
    prices: dict[str, Any] = setting({})
    # The planner fills these in where there is a price.
    price_date: str | None = None
    price_source: str | None = None
    # The length of the job that costs are projected to.
    epochs: int | None = setting(None, at_least=1)


def cost_metrics(
    usd_per_hour: float, paid_sec: float, measured: Mapping[str, float]
) -> dict[str, float]:
    """A job of N epochs costs the overhead, and N times what an epoch does."""
    rate = usd_per_hour / HOUR
    values = {"cost_usd": rate * paid_sec}
    if speed := measured.get("samples_per_sec"):
        # Evaluations and checkpoints on the way recur with the epochs.
        recurring = measured["window_sec"] + measured.get("pause_sec", 0.0)
        if "epoch_sec" in measured:  # a window of epochs holds the loader's set-up, paid once
            recurring -= measured.get("loader_setup_sec", 0.0)
        values["cost_overhead_usd"] = rate * max(0.0, paid_sec - recurring)
        rate *= recurring / measured["window_sec"]
        values["cost_per_million_samples_usd"] = rate * 1e6 / speed
        if samples := measured.get("epoch_samples"):
            values["cost_per_epoch_usd"] = rate * samples / speed
    return values
