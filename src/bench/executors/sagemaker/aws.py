"""Rate-limited calls to AWS, and the region, account, role and buckets that a sweep uses."""

import functools
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3
from bench.data.work import Say

# Seconds between two calls of one kind. SageMaker allows an account 1 to 5 of each a second.
_SPACING = {
    "create_training_job": 1.0,
    "stop_training_job": 1.0,
    "update_training_job": 1.0,
    "list_training_jobs": 0.5,
    "describe_training_job": 0.25,
}
# Trying again cannot fix these.
_REFUSALS = ("Validation", "AccessDenied", "NoSuch", "NotFound", "ResourceInUse", "ResourceLimit")
_last_call: dict[tuple[str, str], float] = {}
NO_ACCOUNT = "000000000000"
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}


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


def describe_job(name: str, region: str) -> Any:
    return call("sagemaker", region, "describe_training_job", TrainingJobName=name)


def pages(
    service: str, region: str, operation: str, token: str = "NextToken", **request: Any
) -> Iterator[Any]:
    """Unlike botocore's paginators, this keeps to the rate limits."""
    while True:
        yield (page := call(service, region, operation, **request))
        if not page.get(token):
            return
        request[token] = page[token]


@functools.cache
def default_region() -> str | None:
    import boto3
    from botocore.exceptions import BotoCoreError

    try:
        # The AWS CLI reads this variable, and boto3 does not.
        region: str | None = os.environ.get("AWS_REGION") or boto3.Session().region_name
    except BotoCoreError as error:
        raise InputError(f"Cannot read your AWS settings: {error}. Check AWS_PROFILE.") from None
    return region


@functools.cache
def account_id(region: str) -> str:
    try:
        return str(call("sts", region, "get_caller_identity")["Account"])
    except AwsError as error:
        raise InputError(
            f"Cannot sign in to AWS ({error}). Set AWS_PROFILE or your keys, or add dry_run=true, "
            "which needs none."
        ) from None


def presumed_arn(role: str, region: str, account: str) -> str:
    if role.startswith("arn:"):
        return role
    partitions = (name for start, name in _PARTITIONS.items() if region.startswith(start))
    return f"arn:{next(partitions, 'aws')}:iam::{account}:role/{role}"


@functools.cache
def role_arn(role: str, region: str) -> str:
    """A role's ARN holds a path too, which only IAM knows."""
    if role.startswith("arn:") or "/" in role:
        return presumed_arn(role, region, account_id(region))
    try:
        return str(call("iam", region, "get_role", RoleName=role)["Role"]["Arn"])
    except AwsError as error:
        raise InputError(
            f"sagemaker.role: cannot find {role} ({error}). Check the name, or give its whole ARN."
        ) from None


def fill_in_places(config: TrialConfig, account: str) -> None:
    job, source, dataset = config.sagemaker, config.data_source, config.dataset

    def filled(text: str) -> str:
        return text.replace("{region}", str(job.region)).replace("{account}", account)

    job.bucket = filled(job.bucket)
    source.uri = filled(source.uri or f"{job.root}/datasets")
    if dataset.path and dataset.path.startswith(S3):
        dataset.path = filled(dataset.path)


def ensure_bucket(bucket: str, region: str, say: Say) -> None:
    """One that is named after the account is made if it is missing, as SageMaker's SDK does."""
    account = account_id(region)
    # Anyone can take such a name, and the bucket is to hold code that a job will run.
    owner = {"ExpectedBucketOwner": account} if account in bucket else {}
    try:
        try:
            found = call("s3", region, "head_bucket", Bucket=bucket, **owner)
        except AwsError as error:
            if not error.is_not_found or not owner:
                raise
            say(f"Creating the bucket {bucket} in {region}.")
            request: dict[str, Any] = {"Bucket": bucket}
            if region != "us-east-1":
                request["CreateBucketConfiguration"] = {"LocationConstraint": region}
            call("s3", region, "create_bucket", **request)
            return
    except AwsError as error:
        raise InputError(
            f"Cannot use the bucket {bucket} ({error}). Create it, get access to it, or give "
            "another with sagemaker.bucket."
        ) from None
    _check_region(bucket, found.get("BucketRegion"), region)


def check_dataset_bucket(bucket: str, region: str) -> None:
    """Only its region: the jobs' role may read a bucket that the user may not."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        reply = client("s3", region).head_bucket(Bucket=bucket)
    except ClientError as error:  # S3 names the region in a refusal too
        reply = error.response
    except BotoCoreError:  # listing the dataset says what is wrong
        return
    _check_region(
        bucket, reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region"), region
    )


def _check_region(bucket: str, home: str | None, region: str) -> None:
    if home and home != region:
        raise InputError(
            f"The bucket {bucket} is in {home}, and the jobs would run in {region}. Add "
            f"sagemaker.region={home}, or use a bucket in {region}."
        )


def sign_in_link(arn: str) -> str:
    found = re.fullmatch(
        r"arn:[\w-]+:sagemaker:([\w-]+):\d+:mlflow-(tracking-server|app)/(.+)", arn
    )
    if not found:
        raise InputError(f"{arn} is not the ARN of an MLflow tracking server or app.")
    region, kind, name = found.groups()
    request = {"Arn": arn} if kind == "app" else {"TrackingServerName": name}
    operation = f"create_presigned_mlflow_{kind.replace('-', '_')}_url"
    try:
        return str(call("sagemaker", region, operation, **request)["AuthorizedUrl"])
    except AwsError as error:
        raise InputError(f"Cannot get a link to {name} ({error}). Open it from Studio.") from None
