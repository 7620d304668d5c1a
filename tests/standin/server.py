"""The API: SageMaker, CloudWatch Logs, the Price List, STS and IAM, with small pages and faults."""

import collections
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import boto3

from standin import ROLE
from standin.channels import address, objects
from standin.job import Job
from standin.model import Refusal, validate

_SERVICES = {"SageMaker": "sagemaker", "Logs_20140328": "logs", "AWSPriceListService": "pricing"}
_NOT_FOUND = ("ValidationException", "Requested resource not found.")


class Aws:
    account = "210987654321"
    arn = f"arn:aws:sagemaker:us-east-1:{account}"

    def __init__(self, folder, s3_endpoint):
        self.folder, self.s3 = folder, boto3.client("s3", endpoint_url=s3_endpoint)
        self.python = sys.executable
        self.jobs, self.calls, self.file_systems = {}, [], {}
        self.prices, self.quota, self.most_in_flight = {}, None, 0
        # By operation: its next calls' error codes. "lost" drops the answer of one that works.
        self.errors = collections.defaultdict(list)
        # For the next jobs in turn; see Job.
        self.faults = []
        # At AWS these are minutes, and two minutes.
        self.most_image_seconds, self.grace_seconds = 5, 30
        # Whether pip installs beside the job, and so leaves the tests' own Python alone.
        self.redirects_pip = True
        self.lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.aws = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.server_port}",
            "AWS_ENDPOINT_URL_S3": self.s3.meta.endpoint_url,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def in_container(self, base):
        """pip installs beside the job, from the folder `wheels` alone."""
        return {
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_FIND_LINKS": str(self.folder / "wheels"),
            **({"PIP_TARGET": str(base / "site")} if self.redirects_pip else {}),
            "PYTHONPATH": str(base / "site"),
        }

    def running(self):
        return [job for job in list(self.jobs.values()) if job.status == "InProgress"]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for job in self.jobs.values():
            job.stop.set()
            job.crash.set()
            job.thread.join()

    def answer(self, service, operation, request):
        with self.lock:
            self.calls.append((operation, time.monotonic()))
            error = self.errors[operation].pop(0) if self.errors[operation] else None
            if error not in (None, "lost"):
                raise Refusal(error, f"{operation} is refused for now.")
            if service:
                validate(service, operation, request)
            reply = getattr(self, operation)(request)
            return None if error else reply

    def CreateTrainingJob(self, request):
        if (name := request["TrainingJobName"]) in self.jobs:
            raise Refusal("ResourceInUse", f"Training job names must be unique: {name}")
        pools = [job for job in self.jobs.values() if job.pool == "Available"]
        reused = next((job for job in pools if _can_reuse(job.request, request)), None)
        # An idle pool holds its instance, and so counts against the quota.
        if self.quota is not None and len(self.running()) + len(pools) - bool(reused) >= self.quota:
            limit = f"The account-level service limit for training is {self.quota} Instances"
            raise Refusal("ResourceLimitExceeded", limit)
        if problem := self._problem(request):
            raise Refusal("ValidationException", problem)
        job = self.jobs[name] = Job(self, request, self.faults.pop(0) if self.faults else None)
        if reused:
            reused.pool, job.is_warm = "Reused", True
        self.most_in_flight = max(self.most_in_flight, len(self.running()))
        job.thread.start()
        return {"TrainingJobArn": job.describe()["TrainingJobArn"]}

    def _problem(self, request):
        limits, sources = (
            request["StoppingCondition"],
            [c["DataSource"] for c in request.get("InputDataConfig", ())],
        )
        if request["RoleArn"] != self.role_arn:
            return "Could not assume role"
        if request.get("EnableManagedSpotTraining") and (
            limits.get("MaxWaitTimeInSeconds", 0) < limits["MaxRuntimeInSeconds"]
            or request["ResourceConfig"].get("KeepAlivePeriodInSeconds")
        ):
            return "Invalid settings for managed spot training"
        if (
            any("FileSystemDataSource" in source for source in sources)
            and "VpcConfig" not in request
        ):
            return "A file system needs a VpcConfig"
        if not all(objects(self.s3, s["S3DataSource"]) for s in sources if "S3DataSource" in s):
            return "No S3 objects found under S3 URL"
        self.s3.head_bucket(Bucket=address(request["OutputDataConfig"]["S3OutputPath"])[0])
        return None

    @property
    def role_arn(self):
        return f"arn:aws:iam::{self.account}:role/service-role/{ROLE}"

    def _job(self, request):
        if request["TrainingJobName"] not in self.jobs:
            raise Refusal(*_NOT_FOUND)
        return self.jobs[request["TrainingJobName"]]

    def DescribeTrainingJob(self, request):
        self._job(request).was_seen_pulling = True
        return self._job(request).describe()

    def StopTrainingJob(self, request):
        if (job := self._job(request)).status != "InProgress":
            raise Refusal("ValidationException", f"The training job is in status {job.status}.")
        job.status = "Stopping"
        job.stop.set()
        return {}

    def UpdateTrainingJob(self, request):
        if request["ResourceConfig"]["KeepAlivePeriodInSeconds"] == 0:
            self._job(request).pool = "Terminated"
        return {"TrainingJobArn": self._job(request).describe()["TrainingJobArn"]}

    def ListTrainingJobs(self, request):
        """As at AWS, the filters apply after the paging, so a page may be empty."""
        page, more = _page(list(self.jobs.values()), request, "NextToken")
        found = [
            job.describe()
            for job in page
            if request.get("NameContains", "") in job.name
            and request.get("StatusEquals", job.status) == job.status
            and request.get("WarmPoolStatusEquals", job.pool) == job.pool
        ]
        return {"TrainingJobSummaries": found, **more}

    def CreatePresignedMlflowTrackingServerUrl(self, request):
        return {"AuthorizedUrl": f"https://{request['TrackingServerName']}.example/auth?token=1"}

    def DescribeLogStreams(self, request):
        job = self.jobs[request["logStreamNamePrefix"].rstrip("/")]
        names = [f"{job.name}/algo-2-1", f"{job.name}/algo-1-1"] if job.log else []
        page, more = _page(names, request, "nextToken")
        return {"logStreams": [{"logStreamName": name} for name in page], **more}

    def GetLogEvents(self, request):
        name, _, host = request["logStreamName"].partition("/")
        lines = self.jobs[name].log.splitlines() if host == "algo-1-1" else []
        end = int(request.get("nextToken", len(lines)))
        start = max(0, end - 5)
        return {
            "events": [{"message": line} for line in lines[start:end]],
            "nextBackwardToken": str(start),
        }

    def GetProducts(self, request):
        wanted = {item["Field"]: item["Value"] for item in request["Filters"]}
        products = [
            _product(instance, usage, factor * price)
            for instance, price in self.prices.items()
            for usage, factor in (("Host", 2), ("TrSpt", 0.5), ("TrainWarmPool", 1.1), ("Train", 1))
        ]
        matching = [p for p in products if wanted.items() <= p["product"]["attributes"].items()]
        page, more = _page(matching, request, "NextToken")
        return {"PriceList": list(map(json.dumps, page)), **more}

    def GetCallerIdentity(self, request):
        return f"<Account>{self.account}</Account>"

    def GetRole(self, request):
        if request["RoleName"] != ROLE:
            raise Refusal(
                "NoSuchEntity", f"The role with name {request['RoleName']} cannot be found."
            )
        return f"<Role><Arn>{self.role_arn}</Arn></Role>"


def _can_reuse(earlier, request):
    def matched(each):
        resources = each["ResourceConfig"] | {"KeepAlivePeriodInSeconds": None}
        return each["RoleArn"], resources, each.get("VpcConfig")

    return matched(earlier) == matched(request)


def _page(items, request, token):
    start = int(request.get(token, 0))
    return items[start : start + 1], {token: str(start + 1)} if start + 1 < len(items) else {}


def _product(instance, usage, price):
    attributes = {"instanceName": instance, "regionCode": "us-east-1"}
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
    return {
        "product": {"attributes": attributes | {"usagetype": f"USE1-{usage}:{instance}"}},
        "terms": {"OnDemand": {"term": {"priceDimensions": {"rate": rate}}}},
        "publicationDate": "2026-03-04T05:06:07Z",
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        prefix, _, operation = self.headers.get("X-Amz-Target", "").partition(".")
        if prefix:
            request = json.loads(body)
        else:  # STS and IAM take a form, and answer in XML
            request = {key: values[0] for key, values in parse_qs(body).items()}
            operation = request["Action"]
        try:
            if (reply := self.server.aws.answer(_SERVICES.get(prefix), operation, request)) is None:
                return
            status, text = (
                200,
                f"<Response><{operation}Result>{reply}</{operation}Result></Response>",
            )
        except Refusal as refusal:
            status, reply = 400, {"__type": refusal.code, "message": str(refusal)}
            error = f"<Code>{refusal.code}</Code><Message>{refusal}</Message>"
            text = f"<ErrorResponse><Error>{error}</Error></ErrorResponse>"
        content = (json.dumps(reply) if prefix else text).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
