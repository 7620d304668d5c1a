"""The prices of instances, the most that a job or a sweep can cost, and the cap on that."""

import functools
import json
from collections.abc import Iterator

from bench.core.config import TrialConfig
from bench.core.sections import HOUR
from bench.data.work import Say
from bench.executors.sagemaker.aws import AwsError, pages

_PRICE_SOURCE = "AWS Price List"
# A job that reaches its limit is given two minutes to end, and then uploads.
_GRACE_SECONDS = 180


def list_price(instance_type: str, region: str) -> tuple[float, str] | None:
    """Dollars an hour for training on demand, and the list's date. None unless there is one."""
    wanted = {"instanceName": instance_type, "regionCode": region}
    filters = [{"Type": "TERM_MATCH", "Field": key, "Value": text} for key, text in wanted.items()]
    found = {}
    # The list of every region's prices is served from a few regions only.
    for page in pages(
        "pricing", "us-east-1", "get_products", ServiceCode="AmazonSageMaker", Filters=filters
    ):
        for product in map(json.loads, page["PriceList"]):
            # As in USE1-Train:ml.m5.large. Spot has TrSpt there, and a warm pool TrainWarmPool.
            usage = product["product"]["attributes"].get("usagetype", "")
            if not f"-{usage}".endswith(f"-Train:{instance_type}"):
                continue
            for term in product["terms"].get("OnDemand", {}).values():
                for rate in term["priceDimensions"].values():
                    price = float(rate["pricePerUnit"].get("USD", 0))
                    if price > 0 and rate["unit"].lower() in ("hrs", "hours", "hour"):
                        found[price] = product["publicationDate"][:10]
    return found.popitem() if len(found) == 1 else None


def most_hours(config: TrialConfig) -> float:
    job = config.sagemaker
    return job.instance_count * (job.max_run_sec + _GRACE_SECONDS + job.warm_pool_sec) / HOUR


def worst_case(config: TrialConfig, billed: float | None = None) -> float | None:
    """Of one job. Once it has been `billed`, only its warm pool can cost more."""
    job, price = config.sagemaker, config.cost.usd_per_hour
    if not price:
        return None
    if billed is None:
        return price * most_hours(config)
    # A job that got no instance left none warm.
    if not billed:
        return 0.0
    return billed + price * job.instance_count * job.warm_pool_sec / HOUR


def price_conflicts(configs: list[TrialConfig]) -> Iterator[str]:
    if len({config.sagemaker.max_cost_usd for config in configs}) > 1:
        yield "sagemaker.max_cost_usd holds for the whole sweep. Give it one value."
    types_by_price: dict[float, set[str]] = {}
    for config in configs:
        instance, cost = str(config.sagemaker.instance_type), config.cost
        if cost.usd_per_hour and instance not in cost.prices:
            types_by_price.setdefault(cost.usd_per_hour, set()).add(instance)
    for first, *others in (sorted(types) for types in types_by_price.values() if len(types) > 1):
        yield (
            f"One cost.usd_per_hour cannot be the price of {first} and of {others[0]}. Leave it "
            f"out for AWS's prices, or give each: '+cost.prices={{{first}:X,{others[0]}:Y}}'."
        )


def look_up_price(config: TrialConfig, say: Say) -> None:
    cost, job = config.cost, config.sagemaker
    if not cost.usd_per_hour and (found := price_of(str(job.instance_type), str(job.region), say)):
        cost.usd_per_hour, cost.price_date = found
        cost.price_source = _PRICE_SOURCE


@functools.cache
def price_of(instance_type: str, region: str, say: Say) -> tuple[float, str] | None:
    try:
        if found := list_price(instance_type, region):
            return found
        cause = "it has none, or several"
    except (AwsError, KeyError, ValueError) as error:
        cause = str(error)
    say(f"AWS's Price List gave no price for {instance_type} in {region} ({cause}).")
    return None


def sweep_worst_case(configs: list[TrialConfig]) -> float | None:
    """Here and below, there is one config for each job."""
    each = [cost for cost in map(worst_case, configs) if cost is not None]
    return sum(each) if len(each) == len(configs) else None


def over_cap(configs: list[TrialConfig]) -> str | None:
    if not configs or not (cap := configs[0].sagemaker.max_cost_usd):
        return None
    if (worst := sweep_worst_case(configs)) is None:
        return "sagemaker.max_cost_usd cannot be kept without a price. Add cost.usd_per_hour=X."
    if worst > cap:
        return (
            f"If every job ran to its limit, the sweep would cost ${worst:.2f}, which is more than "
            f"sagemaker.max_cost_usd={cap:g}. Lower sagemaker.max_run_sec or sweep.rounds, sweep "
            "fewer cells, or raise the cap."
        )
    return None


def describe_worst_case(configs: list[TrialConfig]) -> str:
    worst = sweep_worst_case(configs)
    hours = sum(map(most_hours, configs))
    cost = "" if worst is None else f" and cost ${worst:.2f}"
    return f"If every job ran to its limit, they would take {hours:.2f} instance-hours{cost}."
