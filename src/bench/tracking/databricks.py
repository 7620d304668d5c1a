"""Databricks' MLflow, where an experiment is a path in the workspace."""

import logging
import os
import re

_CURRENT_USER = "/api/2.0/preview/scim/v2/Me"


def is_databricks(uri: str) -> bool:
    return uri == "databricks" or uri.startswith("databricks://")


def configure(uri: str) -> None:
    # It would repeat a warning at every request.
    logging.getLogger("databricks.sdk").setLevel(logging.ERROR)
    # Requests are otherwise retried for 500 s.
    os.environ.setdefault("MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT", "15")
    if uri != "databricks":
        # MLflow gives the SDK no profile for artifacts, so it fails without a default one.
        os.environ.setdefault("MLFLOW_DISABLE_DATABRICKS_SDK_FOR_RUN_ARTIFACTS", "true")


def experiment_name(uri: str, name: str) -> str:
    """The name as the store wants it. On Databricks, a relative one is in the user's folder."""
    if not is_databricks(uri):
        return name
    if name.startswith("/"):
        # An experiment can be created with this prefix, but is then not found by it.
        return re.sub(r"^/Workspace(?=/(Users|Shared)/)", "", name)
    from mlflow.utils.databricks_utils import get_databricks_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    user = http_request_safe(get_databricks_host_creds(uri), _CURRENT_USER, "GET").json()
    return f"/Users/{user['userName']}/{name}"
