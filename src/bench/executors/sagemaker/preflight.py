"""Completes and checks a plan's jobs before anything is uploaded or submitted."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3, split_s3
from bench.core.spec import TrialSpec
from bench.data.work import Say
from bench.executors.sagemaker import aws, budget
from bench.executors.sagemaker.images import image_for
from bench.executors.sagemaker.instances import family
from bench.executors.sagemaker.request import Data, breaches, build_request, conflicts, placeholders
from bench.executors.sagemaker.shipping import user_code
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
    if refusals := _fill_in_offline(configs):
        raise InputError("\n".join(refusals))
    for config in configs:
        job, region = config.sagemaker, str(config.sagemaker.region)
        aws.fill_in_places(config, aws.account_id(region))
        job.role = aws.role_arn(str(job.role), region)
        # The dataset's upload takes the default region, and without one cannot reach them all.
        if aws.default_region() is None:
            os.environ.setdefault("AWS_DEFAULT_REGION", region)
    _check(plan, skip_reasons)
    for config in configs:
        budget.look_up_price(config, say)
    if refusal := budget.over_cap(plan, configs):
        raise InputError(refusal)
    buckets = []
    for config in configs:
        for uri in (config.sagemaker.root, str(config.data_source.uri)):
            buckets.append((split_s3(uri)[0], str(config.sagemaker.region)))
    for bucket, region in dict.fromkeys(buckets):
        aws.ensure_bucket(bucket, region, say)
    plan.notes.extend(_notes(configs))
    say(budget.describe_worst_case(plan, configs))


def dry_run(plan: Plan, skip_reasons: list[str | None]) -> DryRun:
    """Write the requests, with no call to AWS."""
    configs = _to_run(plan, skip_reasons)
    refusals = _fill_in_offline(configs)
    for config in configs:
        job, role = config.sagemaker, str(config.sagemaker.role)
        number = role.split(":")[4] if role.count(":") >= 4 else aws.NO_ACCOUNT
        aws.fill_in_places(config, number)
        job.role = aws.presumed_arn(role, str(job.region), number)
    _check(plan, skip_reasons)
    has_prices = budget.sweep_worst_case(plan, configs) is not None
    if has_prices and (refusal := budget.over_cap(plan, configs)):
        raise InputError(refusal)
    plan.notes.extend([*_notes(configs), budget.describe_worst_case(plan, configs), _DRAFT])
    key, _, folder = new_name()
    folder = folder.with_name(f"{folder.name}-dry-run")
    files = {}
    with writing_in(folder.parent):
        for spec in _specs(plan, skip_reasons, key):
            path = files[spec.index] = folder / "requests" / f"{spec.index:04d}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(spec.hider().content(_draft(spec)), indent=2) + "\n")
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


def _draft(spec: TrialSpec) -> dict[str, Any]:
    """The request as far as it is known before the dataset has been prepared."""
    dataset, source = spec.config.dataset, spec.config.data_source
    as_it_is = not (dataset.format or dataset.shard_size or dataset.copies > 1)
    if as_it_is and dataset.path and dataset.path.startswith(S3):
        data = Data(dataset.path, {"train": ""})
    elif dataset.is_absent:
        data = Data("", {})
    else:
        root = f"{str(source.uri).rstrip('/')}/{dataset.format or 'files'}-HASH"
        data = Data(root, {"train": "train"})
    return build_request(spec, job_name(spec.sweep_key, spec.index, 0), data)


def _check(plan: Plan, skip_reasons: Sequence[str | None]) -> None:
    problems: list[str] = []
    for spec in {spec.cell_index: spec for spec in _specs(plan, skip_reasons, "0" * 32)}.values():
        config, job = spec.config, spec.config.sagemaker
        given = job.image_uri
        job.image_uri = given or "unknown"
        unfilled = placeholders(config)
        problems += conflicts(config)
        problems += [
            text
            for value, text in breaches(_draft(spec))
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


def _notes(configs: list[TrialConfig]) -> Iterator[str]:
    families = {family(str(config.sagemaker.instance_type)) for config in configs}
    if any(name.startswith(("p2", "p3")) for name in families):
        yield (
            "AWS's current images are dropping the GPUs of P2 and P3 instances. If the jobs fail, "
            "choose another sagemaker.instance_type, such as ml.g6.4xlarge."
        )
