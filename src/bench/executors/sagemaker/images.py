"""AWS's training image for a framework, which the SageMaker SDK looks up offline."""

import functools
import re
from typing import Any

from bench.core.code import is_installed
from bench.core.config import TrialConfig
from bench.core.errors import InputError, choices_hint
from bench.executors.sagemaker.instances import family, has_blackwell, is_arm, newest_cuda
from bench.sweep.plan.launchers import LAUNCHERS

OLDEST = {"pytorch": (2, 4), "tensorflow": (2, 17)}
OLDEST_PYTHON = (3, 10)
# The newest of AWS's images that are known to run on a V100. PyTorch's next two may or may not.
_FOR_V100 = {"pytorch": "2.6", "tensorflow": "2.19"}
_WITHOUT_V100 = {"pytorch": (2, 9), "tensorflow": (2, 20)}
# The oldest with CUDA 12.8, which Blackwell needs.
_FOR_BLACKWELL = {"pytorch": (2, 7), "tensorflow": (2, 20)}
# The SDK lists a framework's newer images under another name.
_CATALOGUES = {"pytorch": ("pytorch", "pytorch-amzn2023")}


def version_of(text: str) -> tuple[int, ...]:
    """Of `2.10.0`, or of `py310`."""
    return tuple(map(int, re.findall(r"\d+", re.sub(r"^py(\d)", r"\1.", text))))


def image_for(config: TrialConfig) -> str:
    job, framework = config.sagemaker, config.framework.name
    instance = str(job.instance_type)
    if family(instance).startswith("trn"):
        raise InputError(f"bench cannot train on Trainium ({instance}). Choose a GPU or a CPU.")
    if job.py_version and version_of(job.py_version) < OLDEST_PYTHON:
        raise InputError(
            f"sagemaker.py_version={job.py_version} cannot run bench's worker. Give py310 or "
            "newer, or leave it out."
        )
    versions = _versions(framework)
    version = job.framework_version or max(
        (known for known, catalogue in versions.items() if catalogue == framework), key=version_of
    )
    if version not in versions:
        raise InputError(
            f"sagemaker.framework_version={version}: AWS has no such {framework} image that bench "
            f"can run in. {choices_hint(version, versions)} In YAML, put a version in quotes."
        )
    try:
        uri = _sdk().retrieve(
            versions[version], job.region, version, job.py_version, instance, image_scope="training"
        )
    except ValueError as error:
        said = " ".join(str(error).split())
        raise InputError(f"There is no {framework} {version} image for this job: {said}") from None
    return str(uri)


def why_it_cannot_run(config: TrialConfig) -> str | None:
    """Why the job's image does not suit its instance, as far as the image's name tells."""
    instance, uri = str(config.sagemaker.instance_type), str(config.sagemaker.image_uri)
    repository, _, tag = uri.rpartition("/")[2].partition(":")
    framework = repository.removesuffix("-training")
    is_of_aws = framework in OLDEST and bool(re.search(r"\.dkr\.ecr\.|^public\.ecr\.aws/", uri))
    if is_of_aws and is_arm(instance):
        return (
            f"{instance} has ARM processors, and the image {repository}:{tag} is built for x86. "
            "Give an ARM image as sagemaker.image_uri, or choose an instance such as ml.g6.2xlarge."
        )
    if not config.may_use_gpu and not config.runs_script:
        return None
    version, newest = version_of(tag.partition("-")[0])[:2], newest_cuda(instance)
    cuda = re.search(r"\bcu(\d\d)\d\b", tag)
    is_too_new = bool(newest and cuda and int(cuda[1]) > newest)
    if is_of_aws and version and newest:
        is_too_new = is_too_new or newest < 12 or version >= _WITHOUT_V100[framework]
    if is_too_new:
        older = _FOR_V100.get(config.framework.name) if newest == 12 else None
        keep = f", or keep it with sagemaker.framework_version={older}" if older else ""
        return (
            f"The CUDA in the image {repository}:{tag} no longer runs on the GPU of {instance}. "
            f"Choose another instance, such as sagemaker.instance_type=ml.g6.2xlarge{keep}."
        )
    if is_of_aws and version and has_blackwell(instance) and version < _FOR_BLACKWELL[framework]:
        return (
            f"The CUDA in the image {repository}:{tag} is too old for the GPU of {instance}. "
            "Choose a newer image, or leave out sagemaker.framework_version."
        )
    return None


@functools.cache
def _versions(framework: str) -> dict[str, str]:
    """The catalogue of each version that the worker runs in."""
    found = {}
    catalogues = _CATALOGUES.get(framework, (framework,)) if framework in OLDEST else ()
    for catalogue in reversed(catalogues):
        try:
            listed = _sdk().config_for_framework(catalogue)
        except FileNotFoundError:
            continue
        listed = listed.get("training", listed)
        for version in (*listed["versions"], *listed.get("version_aliases", ())):
            if version_of(version) >= OLDEST[framework]:
                found[version] = catalogue
    if not found:
        raise InputError(
            f"AWS has no {framework} image that bench can run in. Give sagemaker.image_uri."
        )
    return found


def _sdk() -> Any:
    module, install = LAUNCHERS["sagemaker"]
    if not is_installed(module):
        raise InputError(
            f"Finding AWS's images needs the SageMaker SDK v3. Get it with: {install}, or give "
            "sagemaker.image_uri."
        )
    # Only its tables are read. Its telemetry hangs on sessions and jobs, which are not made here.
    from sagemaker.core import image_uris

    return image_uris
