"""Completes and checks a plan's jobs before anything is uploaded or submitted."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3, split_s3
from bench.core.groups import LoaderConfig
from bench.core.spec import TrialSpec
from bench.data.patterns import split_pattern
from bench.data.work import Say
from bench.executors.sagemaker import aws, budget
from bench.executors.sagemaker.images import OLDEST, image_for, why_it_cannot_run
from bench.executors.sagemaker.packing import into_jobs
from bench.executors.sagemaker.request import (
    Data,
    breaches,
    build_request,
    conflicts,
    placeholders,
    vpc_of,
)
from bench.executors.sagemaker.shipping import user_code
from bench.sweep.plan.notes import builtin_groups
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.create import new_name, specs_of, writing_in
from bench.sweep.store.jobs import job_name

_NO_ROLE = "Jobs need an execution role. Add sagemaker.role=NAME, or its ARN."
_NO_REGION = "No AWS region is set. Add sagemaker.region=REGION."
_DRAFT = (
    "Nothing was asked of AWS or built, so in these requests HASH stands for the dataset's hash, "
    f"and {aws.NO_ACCOUNT} for your account if no ARN names it."
)


def prepare(plan: Plan, skip_reasons: Sequence[str | None], say: Say) -> None:
    """Fill in the cells' configs, so that their specs say all and a resume looks nothing up."""
    configs = _to_run(plan, skip_reasons)
    notes = _choose_loader(plan, configs)
    if refusals := _fill_in_offline(configs):
        raise InputError("\n".join(refusals))
    for config in configs:
        job, region = config.sagemaker, str(config.sagemaker.region)
        aws.fill_in_places(config, aws.account_id(region))
        job.role = aws.role_arn(str(job.role), region)
        # The dataset's upload takes the default region, and without one cannot reach them all.
        if aws.default_region() is None:
            os.environ.setdefault("AWS_DEFAULT_REGION", region)
    if refusals := _check(plan, skip_reasons):
        raise InputError("\n".join(refusals))
    for config in configs:
        budget.look_up_price(config, say)
    specs = list(_specs(plan, skip_reasons, "0" * 32))
    of_jobs = [job[0].config for job in into_jobs(specs)]
    if refusal := budget.over_cap(of_jobs):
        raise InputError(refusal)
    # One that is converted first is uploaded again.
    in_s3 = [c for c in configs if str(c.dataset.path).startswith(S3) and not c.dataset.is_reshaped]
    for place in {(split_s3(str(c.dataset.path))[0], str(c.sagemaker.region)) for c in in_s3}:
        aws.check_dataset_bucket(*place)
    buckets = []
    for config in configs:
        for uri in (config.sagemaker.root, str(config.data_source.uri)):
            buckets.append((split_s3(uri)[0], str(config.sagemaker.region)))
    for bucket, region in dict.fromkeys(buckets):
        aws.ensure_bucket(bucket, region, say)
    plan.notes.extend([*notes, *_notes(plan, configs, specs)])
    say(budget.describe_worst_case(of_jobs))


def dry_run(plan: Plan, skip_reasons: list[str | None]) -> DryRun:
    """Write the requests, with no call to AWS."""
    configs = _to_run(plan, skip_reasons)
    notes = _choose_loader(plan, configs)
    refusals = _fill_in_offline(configs)
    for config in configs:
        settings, role = config.sagemaker, str(config.sagemaker.role)
        number = role.split(":")[4] if role.count(":") >= 4 else aws.NO_ACCOUNT
        aws.fill_in_places(config, number)
        settings.role = aws.presumed_arn(role, str(settings.region), number)
    refusals += _check(plan, skip_reasons)
    key, _, folder = new_name()
    specs = list(_specs(plan, skip_reasons, key))
    jobs = into_jobs(specs)
    of_jobs = [job[0].config for job in jobs]
    if budget.sweep_worst_case(of_jobs) is not None and (refusal := budget.over_cap(of_jobs)):
        raise InputError(refusal)
    notes += [*_notes(plan, configs, specs), budget.describe_worst_case(of_jobs), _DRAFT]
    plan.notes.extend(notes)
    folder = folder.with_name(f"{folder.name}-dry-run")
    files: dict[int, Path] = {}
    with writing_in(folder.parent):
        for job in jobs:
            path = folder / "requests" / f"{job[0].index:04d}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            hider = job[0].hider(*(secret for spec in job for secret in spec.secrets))
            path.write_text(json.dumps(hider.content(_draft(job)), indent=2) + "\n")
            files |= dict.fromkeys((spec.index for spec in job), path)
    warnings = [f"{text} A real run is refused until then." for text in refusals]
    return DryRun(plan, skip_reasons, warnings, files)


def _to_run(plan: Plan, skip_reasons: Sequence[str | None]) -> list[TrialConfig]:
    return [cell.config for cell, why in zip(plan.cells, skip_reasons, strict=True) if why is None]


def _specs(plan: Plan, skip_reasons: Sequence[str | None], key: str) -> Iterator[TrialSpec]:
    return (s for s in specs_of(plan, key, [0] * len(plan.cells)) if not skip_reasons[s.cell_index])


def _fill_in_offline(configs: list[TrialConfig]) -> list[str]:
    """Return the problems that refuse a real run, and are only warnings in a dry run."""
    refusals: list[str] = []
    for config in configs:
        job = config.sagemaker
        refusals += placeholders(config).values()
        job.region = job.region or aws.default_region()
        if not job.region:
            refusals.append(_NO_REGION)
            job.region = "us-east-1"
        if not job.role:
            refusals.append(_NO_ROLE)
            job.role = "ROLE"
        job.files = [str(Path(name).expanduser().absolute()) for name in job.files]
    return list(dict.fromkeys(refusals))


def _draft(specs: list[TrialSpec]) -> dict[str, Any]:
    """The request as far as it is known before the dataset has been prepared."""
    spec = specs[0]
    dataset, source = spec.config.dataset, spec.config.data_source
    as_it_is = not (dataset.format or dataset.shard_size or dataset.copies > 1)
    if as_it_is and dataset.path and dataset.path.startswith(S3):
        data = Data(split_pattern(dataset.path)[0], {"train": ""})
    elif dataset.is_absent:
        data = Data("", {})
    else:
        root = f"{str(source.uri).rstrip('/')}/{dataset.format or 'files'}-HASH"
        data = Data(root, {"train": "train"})
    return build_request(specs, job_name(spec.sweep_key, spec.index, 0), data)


def _check(plan: Plan, skip_reasons: Sequence[str | None]) -> list[str]:
    """Raise for a request that cannot be. Return why images do not suit their instances."""
    problems: list[str] = []
    for spec in {spec.cell_index: spec for spec in _specs(plan, skip_reasons, "0" * 32)}.values():
        config, job = spec.config, spec.config.sagemaker
        given = job.image_uri
        job.image_uri = given or "unknown"
        unfilled = placeholders(config)
        problems += conflicts(config)
        problems += [
            text
            for value, text in breaches(_draft([spec]))
            if not any(part in str(value) for part in unfilled)
        ]
        if given and (job.framework_version or job.py_version):
            problems.append(
                "sagemaker.image_uri decides the versions. Leave it out, or leave out "
                "sagemaker.framework_version and sagemaker.py_version."
            )
        if not problems and not given:
            job.image_uri = image_for(config)
        user_code(config, Path(spec.workdir))
    problems += budget.price_conflicts(_to_run(plan, skip_reasons))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    unsuited = map(why_it_cannot_run, _to_run(plan, skip_reasons))
    return list(dict.fromkeys(filter(None, unsuited)))


def _choose_loader(plan: Plan, configs: list[TrialConfig]) -> list[str]:
    """AWS's TensorFlow images have no PyTorch, which the default loader would have to install."""
    is_chosen = plan.rerun_of or any("loader" in [*plan.typed_keys, *c.axes] for c in plan.cells)
    wanted = ("tensorflow", "pytorch-cpu", None)
    found = {(c.framework.name, c.loader.name, c.sagemaker.image_uri) for c in configs}
    if is_chosen or found != {wanted} or any(config.has_own_python for config in configs):
        return []
    tf_data = next(group for group in builtin_groups("loader") if group.name == "tf-data")
    assert isinstance(tf_data, LoaderConfig)
    for config in configs:
        config.loader = dataclasses.replace(
            config.loader, name=tf_data.name, impl=tf_data.impl, own_keys=tf_data.own_keys
        )
    return [
        "The jobs use loader=tf-data, since AWS's TensorFlow image has no PyTorch. With "
        "loader=pytorch-cpu, each would install that on billed time."
    ]


def _notes(plan: Plan, configs: list[TrialConfig], specs: list[TrialSpec]) -> Iterator[str]:
    yield from dict.fromkeys(filter(None, map(_what_is_installed, configs)))
    packed = len(into_jobs(specs, always=True))
    is_short = not any(config.measure.epochs for config in configs)
    is_unchosen = "sagemaker.pack" not in plan.typed_keys
    if is_short and is_unchosen and 2 * packed <= len(into_jobs(specs)):
        jobs = "1 job" if packed == 1 else f"{packed} jobs"
        yield (
            "Each job is billed for minutes of start-up, and measures for seconds. With "
            f"sagemaker.pack=round these {len(specs)} trials would be {jobs}, and the cells of a "
            "round would be compared on one host."
        )


def _what_is_installed(config: TrialConfig) -> str | None:
    """Where that takes minutes, or may be impossible."""
    job, loader = config.sagemaker, config.loader
    image = str(job.image_uri).rpartition("/")[2].partition(":")[0].removesuffix("-training")
    others = {"torchvision": "pytorch", "tensorflow": "tensorflow"}
    for package in loader.option.packages if image in OLDEST and not config.has_own_python else ():
        if others.get(package, image) != image:
            return (
                f"AWS's {image} image lacks {package}, so each job with loader={loader.name} "
                "installs gigabytes on billed time. Choose another loader, or an image with both."
            )
    needs_index = job.requirements or config.requirements or set(loader.option.packages) - {*others}
    if vpc_of(config)[0] and (needs_index or str(config.dataset.format).startswith("tfrecord")):
        return (
            "Some jobs will install packages, which in a VPC takes a NAT gateway or an index of "
            "your own. Otherwise give a sagemaker.image_uri that has them."
        )
    return None
