"""AWS's training image for a framework, which the SageMaker SDK looks up offline."""

import functools
import re
from typing import Any

from bench.core.code import is_installed
from bench.core.config import TrialConfig
from bench.core.errors import InputError, choices_hint
from bench.executors.sagemaker.instances import family
from bench.sweep.plan.launchers import LAUNCHERS

OLDEST = {"pytorch": (2, 4), "tensorflow": (2, 17)}
OLDEST_PYTHON = (3, 10)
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
