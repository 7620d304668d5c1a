"""The way into the UI of an MLflow that SageMaker manages."""

import re

from bench.core.errors import InputError
from bench.executors.sagemaker.aws import AwsError, call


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
