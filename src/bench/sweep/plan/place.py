"""What a cell's settings become where it is to run: in a SageMaker job, or anywhere else."""

import datetime
import math

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.sections import SageMakerConfig


def settle_place(config: TrialConfig, on_sagemaker: bool) -> list[str]:
    """Return the keys that have no effect there."""
    if on_sagemaker and not config.on_sagemaker:
        raise InputError("hydra/launcher=sagemaker needs sagemaker.instance_type. Give it one.")
    if not on_sagemaker:
        config.sagemaker = SageMakerConfig()
        config.data_source.impl.pop("in_job", None)
    elif not config.dataset.is_absent:
        config.data_source.impl["in_job"] = True
    _settle_price(config)
    return [] if on_sagemaker else ["sagemaker", "cost.prices"]


def _settle_price(config: TrialConfig) -> None:
    cost = config.cost
    for instance, price in cost.prices.items():
        if type(price) not in (int, float) or not 0 < price < math.inf:
            raise InputError(
                f"cost.prices: {instance} has no price above 0. Write it in dollars an hour, as "
                "in '+cost.prices={ml.g6.2xlarge:1.25}'."
            )
    cost.usd_per_hour = cost.prices.get(str(config.sagemaker.instance_type), cost.usd_per_hour)
    if cost.usd_per_hour:
        cost.price_source = cost.price_source or "given"
        cost.price_date = cost.price_date or datetime.date.today().isoformat()
