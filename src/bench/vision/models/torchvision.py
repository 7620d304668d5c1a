"""torchvision's classifiers, and their published weights."""

from functools import partial
from typing import Any

from torch import nn
from torchvision import models

from bench.core.config import TrialConfig
from bench.core.errors import InputError, WorkloadError, choices_hint
from bench.workload.job import Job


def check(config: TrialConfig) -> None:
    if not config.model.arch:
        raise InputError(f"model={config.model.name} needs model.arch. Add model.arch=VALUE.")
    arch, known = str(config.model.arch), models.list_models(module=models)
    if arch not in known:
        raise InputError(
            f"model.arch: torchvision has no classifier {arch!r}. {choices_hint(arch, known)}"
        )


def published_weights(config: TrialConfig) -> Any:
    arch = config.model.arch or str(config.entry(config.model)).rpartition(":")[2]
    if config.model.arch:
        check(config)
    known, name = models.get_model_weights(arch).__members__, str(config.weights.torchvision)
    if name not in known:
        raise InputError(f"weights.torchvision: {arch} has no {name}. {choices_hint(name, known)}")
    return known[name]


def download_weights(config: TrialConfig) -> dict[str, Any]:
    """PyTorch keeps them under TORCH_HOME."""
    weights = published_weights(config)
    try:
        return dict(weights.get_state_dict(progress=False, check_hash=True, weights_only=True))
    except OSError as error:
        raise WorkloadError(
            f"Cannot download {weights.url} ({error}). Fetch it elsewhere, and give weights.path."
        ) from None


def by_name(job: Job) -> nn.Module:
    return _build(str(job.config.model.arch), job)


def _build(arch: str, job: Job) -> nn.Module:
    size = job.config.image_size
    arguments: dict[str, Any] = {"num_classes": job.num_classes}
    if arch in ("googlenet", "inception_v3"):
        # With auxiliary heads these return a tuple while they train.
        arguments |= {"aux_logits": False, "init_weights": True}
    elif arch.startswith("vit_"):
        arguments["image_size"] = size
    elif arch.startswith("maxvit_"):
        arguments["input_size"] = (size, size)
    model: nn.Module = models.get_model(arch, **(arguments | job.config.model.options))
    if job.config.dataset.channels == 1:
        model.register_forward_pre_hook(lambda _, inputs: inputs[0].expand(-1, 3, -1, -1))
    return model


resnet18 = partial(_build, "resnet18")
resnet34 = partial(_build, "resnet34")
resnet50 = partial(_build, "resnet50")
resnet101 = partial(_build, "resnet101")
resnet152 = partial(_build, "resnet152")
