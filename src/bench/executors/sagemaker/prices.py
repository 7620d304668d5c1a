"""The price of an instance, and the most that a job can cost."""

import json

from bench.core.config import TrialConfig
from bench.core.sections import HOUR
from bench.executors.sagemaker.api import pages

SOURCE = "AWS Price List"
# A job that reaches its limit is given two minutes to end, and then uploads.
_GRACE_SECONDS = 180


def list_price(instance_type: str, region: str) -> tuple[float, str] | None:
    """Dollars an hour for training on demand, and the list's date. None unless there is one."""
    wanted = {"instanceName": instance_type, "regionCode": region, "component": "Training"}
    filters = [{"Type": "TERM_MATCH", "Field": key, "Value": text} for key, text in wanted.items()]
    found = {}
    # The list of every region's prices is served from a few regions only.
    for page in pages(
        "pricing", "us-east-1", "get_products", ServiceCode="AmazonSageMaker", Filters=filters
    ):
        for product in map(json.loads, page["PriceList"]):
            if "spot" in product["product"]["attributes"].get("usagetype", "").lower():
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
    return billed and billed + price * job.instance_count * job.warm_pool_sec / HOUR
