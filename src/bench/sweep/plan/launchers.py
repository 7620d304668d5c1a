"""The names of Hydra's launchers, and what they need installed."""

from typing import Any

from bench.core.errors import InputError

BY_TARGET = {
    "hydra_plugins.bench_local_launcher.LocalLauncher": "local",
    "hydra_plugins.bench_sagemaker_launcher.SageMakerLauncher": "sagemaker",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher": "submitit_local",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher": "submitit_slurm",
    "hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher": "ray",
}
# Those that need more than bench's own dependencies: a module of each, and how to get it.
LAUNCHERS = {
    "sagemaker": ("sagemaker.core", "pip install sagemaker-core (bench's extra `sagemaker`)"),
    "submitit_slurm": (
        "hydra_plugins.hydra_submitit_launcher",
        "pip install 'hydra-submitit-launcher<1.4' (bench's extra `slurm`)",
    ),
    "ray": (
        "hydra_plugins.hydra_ray_launcher",
        "pip install 'hydra-ray-launcher<1.4' 'joblib<1.6' (bench's extra `ray`)",
    ),
}


def is_local(settings: dict[str, Any]) -> bool:
    return BY_TARGET.get(str(settings.get("_target_"))) == "local"


def launcher_name(settings: dict[str, Any]) -> str:
    if (name := BY_TARGET.get(str(settings.get("_target_")))) is None:
        raise InputError(
            f"The sweep ran on {settings.get('_target_')}. Choose with hydra/launcher=NAME."
        )
    return name
