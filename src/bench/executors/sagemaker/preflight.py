"""Completes and checks a plan's jobs before anything is uploaded or submitted."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3, split_s3
from bench.core.secrets import Hider
from bench.core.spec import TrialSpec
from bench.data.work import Say
from bench.executors.sagemaker import account, budget
from bench.executors.sagemaker.images import image_for
from bench.executors.sagemaker.instances import family
from bench.executors.sagemaker.limits import breaches, conflicts, placeholders
from bench.executors.sagemaker.request import Data, build_request
from bench.executors.sagemaker.user_code import user_code
from bench.sweep.plan.planner import DryRun, Plan
from bench.sweep.store.create import new_name, specs_of, unwritable
from bench.sweep.store.jobs import job_name

_NO_ROLE = "Jobs need an execution role. Add sagemaker.role=NAME, or its ARN."
_NO_REGION = "No AWS region is set. Add sagemaker.region=REGION."
_DRAFT = (
    "Nothing was asked of AWS or built, so in these requests HASH stands for the dataset's hash, "
    f"and {account.NO_ACCOUNT} for your account if no ARN names it."
)


def prepare(plan: Plan, skip_reasons: Sequence[str | None], say: Say) -> None:
    """Fill in the cells' configs, so that their specs say all and a resume looks nothing up."""
    configs = _to_run(plan, skip_reasons)
    if refusals := _fill_in_offline(configs):
        raise InputError("\n".join(refusals))
    for config in configs:
        job, region = config.sagemaker, str(config.sagemaker.region)
        account.fill_in_places(config, account.account_id(region))
        job.role = account.role_arn(str(job.role), region)
        # The dataset's upload takes the default region, and without one cannot reach them all.
        if account.default_region() is None:
            os.environ.setdefault("AWS_DEFAULT_REGION", region)
    _check(plan, skip_reasons)
    for config in configs:
        budget.look_up_price(config, say)
    if refusal := budget.over_cap(plan, configs):
        raise InputError(refusal)
    places = [
        (c.sagemaker.region, u) for c in configs for u in (c.sagemaker.root, c.data_source.uri) if u
    ]
    for home, bucket in dict.fromkeys((str(r), split_s3(str(uri))[0]) for r, uri in places):
        account.ensure_bucket(bucket, home, say)
    plan.notes.extend(_notes(configs))
    say(budget.describe_worst_case(plan, configs))


def rehearse(plan: Plan, skip_reasons: list[str | None]) -> DryRun:
    """Write the requests, with no call to AWS."""
    configs = _to_run(plan, skip_reasons)
    refusals = _fill_in_offline(configs)
    for config in configs:
        job, role = config.sagemaker, str(config.sagemaker.role)
        number = [*role.split(":")[4:5], account.NO_ACCOUNT][0]
        account.fill_in_places(config, number)
        job.role = account.presumed_arn(role, str(job.region), number)
    _check(plan, skip_reasons)
    if budget.worst_case(plan, configs) is not None and (refusal := budget.over_cap(plan, configs)):
        raise InputError(refusal)
    plan.notes.extend([*_notes(configs), budget.describe_worst_case(plan, configs), _DRAFT])
    key, _, folder = new_name()
    folder, files = folder.with_name(f"{folder.name}-dry-run"), {}
    try:
        for spec in _specs(plan, skip_reasons, key):
            path = files[spec.index] = folder / "requests" / f"{spec.index:04d}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(Hider(spec.secrets).content(_draft(spec)), indent=2) + "\n")
    except OSError as error:
        raise unwritable(folder.parent, error) from None
    return DryRun(
        plan,
        skip_reasons,
        [f"{text} A real run is refused until then." for text in refusals],
        files,
    )


def _to_run(plan: Plan, skip_reasons: Sequence[str | None]) -> list[TrialConfig]:
    return [cell.config for cell, why in zip(plan.cells, skip_reasons, strict=True) if why is None]


def _specs(plan: Plan, skip_reasons: Sequence[str | None], key: str) -> Iterator[TrialSpec]:
    return (s for s in specs_of(plan, key, [0] * len(plan.cells)) if not skip_reasons[s.cell_index])


def _fill_in_offline(configs: list[TrialConfig]) -> list[str]:
    """Give what a real run is refused for, and a dry run only warned of."""
    refusals: list[str] = []
    for config in configs:
        job = config.sagemaker
        refusals += placeholders(config).values()
        job.region = job.region or account.default_region()
        refusals += [
            text for text, given in ((_NO_REGION, job.region), (_NO_ROLE, job.role)) if not given
        ]
        job.region, job.role = job.region or "us-east-1", job.role or "ROLE"
        job.files = [str(Path(name).expanduser().absolute()) for name in job.files]
    return list(dict.fromkeys(refusals))


def _draft(spec: TrialSpec) -> dict[str, Any]:
    """The request as far as it is known before the dataset has been prepared."""
    dataset, source = spec.config.dataset, spec.config.data_source
    as_it_is = not (dataset.format or dataset.shard_size or dataset.copies > 1)
    data = Data(
        f"{str(source.uri).rstrip('/')}/{dataset.format or 'files'}-HASH", {"train": "train"}
    )
    if dataset.is_absent:
        data = Data("", {})
    if as_it_is and dataset.path and dataset.path.startswith(S3):
        data = Data(dataset.path, {"train": ""})
    return build_request(spec, job_name(spec.sweep_key, spec.index, 0), data)


def _check(plan: Plan, skip_reasons: Sequence[str | None]) -> None:
    problems: list[str] = []
    for spec in {spec.cell_index: spec for spec in _specs(plan, skip_reasons, "0" * 32)}.values():
        config, job = spec.config, spec.config.sagemaker
        given, job.image_uri = job.image_uri, job.image_uri or "unknown"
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
    if any(
        family(str(config.sagemaker.instance_type)).startswith(("p2", "p3")) for config in configs
    ):
        yield (
            "AWS's current images are dropping the GPUs of P2 and P3 instances. If the jobs fail, "
            "choose another sagemaker.instance_type, such as ml.g6.4xlarge."
        )
