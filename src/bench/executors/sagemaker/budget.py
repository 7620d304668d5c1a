"""A whole sweep's prices, its worst case, and the cap on that."""

import functools
from collections.abc import Iterator

from bench.core.config import TrialConfig
from bench.data.work import Say
from bench.executors.sagemaker import prices
from bench.executors.sagemaker.api import AwsError
from bench.sweep.plan.planner import Plan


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
        (cost.usd_per_hour, cost.price_date), cost.price_source = found, prices.SOURCE


@functools.cache
def price_of(instance_type: str, region: str, say: Say) -> tuple[float, str] | None:
    try:
        if found := prices.list_price(instance_type, region):
            return found
        cause = "it has none, or several"
    except (AwsError, KeyError, ValueError) as error:
        cause = str(error)
    say(f"AWS's Price List gave no price for {instance_type} in {region} ({cause}).")
    return None


def worst_case(plan: Plan, configs: list[TrialConfig]) -> float | None:
    each = [cost for cost in map(prices.worst_case, configs) if cost is not None]
    return plan.settings.sweep.rounds * sum(each) if len(each) == len(configs) else None


def over_cap(plan: Plan, configs: list[TrialConfig]) -> str | None:
    cap, worst = configs and configs[0].sagemaker.max_cost_usd, worst_case(plan, configs)
    if cap and worst is None:
        return "sagemaker.max_cost_usd cannot be kept without a price. Add cost.usd_per_hour=X."
    if cap and worst and worst > cap:
        return (
            f"If every job ran to its limit, the sweep would cost ${worst:.2f}, which is more than "
            f"sagemaker.max_cost_usd={cap:g}. Lower sagemaker.max_run_sec or sweep.rounds, sweep "
            "fewer cells, or raise the cap."
        )
    return None


def describe_worst_case(plan: Plan, configs: list[TrialConfig]) -> str:
    rounds, worst = plan.settings.sweep.rounds, worst_case(plan, configs)
    hours = rounds * sum(map(prices.most_hours, configs))
    cost = "" if worst is None else f" and cost ${worst:.2f}"
    return f"If every job ran to its limit, they would take {hours:.2f} instance-hours{cost}."
