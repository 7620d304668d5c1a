"""Calls to AWS, paced to its rate limits, with errors that say whether to try again."""

import functools
import time
from collections.abc import Iterator
from typing import Any

# Seconds between two calls of one kind. SageMaker allows an account 1 to 5 of each a second.
_SPACING = {
    "create_training_job": 1.0,
    "stop_training_job": 1.0,
    "update_training_job": 1.0,
    "list_training_jobs": 0.5,
    "describe_training_job": 0.25,
}
# Trying again cannot mend these.
_REFUSALS = ("Validation", "AccessDenied", "NoSuch", "NotFound", "ResourceInUse", "ResourceLimit")
_last_call: dict[tuple[str, str], float] = {}


class AwsError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {' '.join(message.split()).rstrip('.')}")
        self.code = code

    @property
    def is_refusal(self) -> bool:
        return any(part in self.code for part in _REFUSALS)

    @property
    def is_not_found(self) -> bool:
        # SageMaker says this of an unknown job with a ValidationException.
        missing = self.code == "ValidationException" and "not found" in str(self).lower()
        return missing or self.code == "404" or "NotFound" in self.code or "NoSuch" in self.code


@functools.cache
def client(service: str, region: str) -> Any:
    import boto3
    from botocore.config import Config

    # botocore backs off from throttling and dropped connections; longer waits are the caller's.
    settings = Config(
        connect_timeout=10,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 4},
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return boto3.Session().client(service, region_name=region, config=settings)


def call(service: str, region: str, operation: str, **request: Any) -> Any:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    due = _last_call.get((region, operation), -1e9) + _SPACING.get(operation, 0)
    time.sleep(max(0.0, due - time.monotonic()))
    try:
        return getattr(client(service, region), operation)(**request)
    except ClientError as error:
        details = error.response.get("Error", {})
        raise AwsError(details.get("Code") or "Error", details.get("Message") or "") from None
    except (Boto3Error, BotoCoreError) as error:
        raise AwsError(type(error).__name__, str(error)) from None
    finally:
        _last_call[region, operation] = time.monotonic()


def pages(
    service: str, region: str, operation: str, token: str = "NextToken", **request: Any
) -> Iterator[Any]:
    """Unlike botocore's paginators, this keeps to the pace."""
    while True:
        yield (page := call(service, region, operation, **request))
        if not page.get(token):
            return
        request[token] = page[token]
