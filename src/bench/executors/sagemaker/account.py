"""The region, account, role and buckets that a sweep's settings leave open."""

import functools
import os

from bench.core.config import TrialConfig
from bench.core.errors import InputError
from bench.core.files import S3
from bench.data.work import Say
from bench.executors.sagemaker.api import AwsError, call, client

NO_ACCOUNT = "000000000000"
_PARTITIONS = {"cn-": "aws-cn", "us-gov-": "aws-us-gov"}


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
    partition = next(
        (name for start, name in _PARTITIONS.items() if region.startswith(start)), "aws"
    )
    return role if role.startswith("arn:") else f"arn:{partition}:iam::{account}:role/{role}"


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
            place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
            call(
                "s3",
                region,
                "create_bucket",
                Bucket=bucket,
                **({} if region == "us-east-1" else place),
            )
            return
    except AwsError as error:
        raise InputError(
            f"Cannot use the bucket {bucket} ({error}). Create it, get access to it, or give "
            "another with sagemaker.bucket."
        ) from None
    at_aws = ".amazonaws.com" in client("s3", region).meta.endpoint_url
    if at_aws and (home := found.get("BucketRegion", region)) != region:
        raise InputError(
            f"The bucket {bucket} is in {home}, and the jobs would run in {region}. Change "
            "sagemaker.region or the bucket."
        )
