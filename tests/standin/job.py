"""One training job, run by AWS's own container toolkit."""

import collections
import contextlib
import itertools
import json
import math
import os
import signal
import subprocess
import threading
import time
import traceback
from pathlib import Path

import psutil

from standin.channels import address, staged
from support import free_port

CAPACITY = "CapacityError: Unable to provision requested ML compute capacity. Please retry."
SPOT_SHARE = 0.3
# Or that phase would be too short to be told from none.
_UPLOAD_SECONDS = 0.05
# The least that pulling the image takes.
_IMAGE_SECONDS = 0.05
DATA, IMAGE = "Downloading input data", "Downloading the training image"
# The toolkit's `train` command. It would spend seconds importing TensorFlow for its error classes.
_TRAIN = """
import signal, sys
# It is the container's first process, for which a signal without a handler does nothing.
signal.signal(signal.SIGTERM, lambda *_: None)
sys.modules["tensorflow"] = None
from sagemaker_training.cli.train import main
main()
"""


class Job:
    """Its `fault` is `capacity`, `spot`, `hold`, `pending`, or a reason to fail with."""

    def __init__(self, aws, request, fault):
        self.aws, self.request, self.fault = aws, request, fault
        self.name = request["TrainingJobName"]
        self.folder = aws.folder / self.name
        self.status, self.reason, self.pool = "InProgress", None, None
        self.created, self.began, self.ended = time.time(), None, None
        self.steps = [("Starting", self.created)]
        # A status has one entry, whose message changes. By its place, the latest message.
        self.messages, self.modified = {}, self.created
        self.is_warm = False
        # By status, the seconds that the job really spent in it.
        self.seconds = collections.Counter()
        self.stop, self.crash = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._live, daemon=True)

    @property
    def cell(self):
        return self.request["Environment"]["BENCH_CELL"]

    @property
    def log(self):
        path = self.folder / "log.txt"
        return path.read_text() if path.exists() else ""

    def describe(self):
        steps = [{"Status": status, "StartTime": start} for status, start in self.steps]
        for place, message in dict(self.messages).items():
            steps[place]["StatusMessage"] = message
        # Every other one has no end, which AWS's documentation allows.
        for step, follower in list(itertools.pairwise(steps))[::2]:
            step["EndTime"] = follower["StartTime"]
        found = {
            "TrainingJobName": self.name,
            "TrainingJobArn": f"{self.aws.arn}:training-job/{self.name}",
            "TrainingJobStatus": self.status,
            "SecondaryStatus": steps[-1]["Status"],
            "SecondaryStatusTransitions": steps,
            "FailureReason": self.reason,
            "CreationTime": self.created,
            "LastModifiedTime": self.modified,
            "TrainingStartTime": self.began,
            "TrainingEndTime": self.ended,
        }
        if self.began and self.ended:
            found["TrainingTimeInSeconds"] = math.ceil(self.ended - self.began)
            share = SPOT_SHARE if self.request.get("EnableManagedSpotTraining") else 1
            found["BillableTimeInSeconds"] = math.ceil(share * found["TrainingTimeInSeconds"])
        return {key: value for key, value in found.items() if value is not None}

    def _enter(self, status, message=None):
        before, now = self.steps[-1][0], time.time()
        is_image = self.messages.get(len(self.steps) - 1) == IMAGE
        self.seconds["Image" if is_image else before] += now - self.modified
        with self.aws.lock:
            if status != before:
                self.steps.append((status, now))
            self.modified = now
            if message:
                self.messages[len(self.steps) - 1] = message

    def _pull_image(self):
        """It takes minutes, so a controller that is running sees it at least once."""
        self._enter("Downloading", IMAGE)
        self.was_seen_pulling = False
        began = time.time()
        time.sleep(_IMAGE_SECONDS)
        while not self.was_seen_pulling and time.time() - began < self.aws.most_image_seconds:
            time.sleep(0.02)

    def _live(self):
        try:
            last = self._run()
        except Exception:
            self.reason, last = f"InternalServerError: {traceback.format_exc()}", "Failed"
        self.ended = time.time()
        self._enter(last)
        if self.began and self.request["ResourceConfig"].get("KeepAlivePeriodInSeconds"):
            self.pool = "Available"
        self.status = last if last in ("Completed", "Failed") else "Stopped"

    def _run(self):
        self.folder.mkdir()
        if self.fault == "pending":
            self._enter("Pending", "Training job waiting for capacity")
        while self.fault in ("hold", "pending") and not self.stop.wait(0.05):
            pass
        if self.stop.wait(0.2):
            return "Stopped"
        if self.fault == "capacity":
            self.reason = CAPACITY
            return "Failed"
        self.began = time.time()
        if self.fault not in (None, "spot"):
            (self.folder / "log.txt").write_text("".join(f"line {n}\n" for n in range(12)))
            self.reason = self.fault
            return "Failed"
        if self.fault == "spot":
            saves = "CheckpointConfig" in self.request
            sign = "checkpoints/epoch-*" if saves else "code/trial/journal.jsonl"
            self._attempt("lost", lambda base: any(base.glob(sign)))
            self._enter("Interrupted")
            self._enter("Starting")
        limit = self.began + self.request["StoppingCondition"]["MaxRuntimeInSeconds"]
        told = []

        def must_end(_):
            """SIGTERM reaches only the toolkit, and the container is killed after the grace."""
            if not told and (self.stop.is_set() or time.time() > limit):
                told.append(time.time())
                for container in self.containers:
                    container.terminate()
            return self.crash.is_set() or (told and time.time() > told[0] + self.aws.grace_seconds)

        code = self._attempt("ml", must_end)
        self._enter("Uploading")
        time.sleep(_UPLOAD_SECONDS)
        if self.crash.is_set():
            self.reason = "ClientError: Please use an instance type with more memory."
            return "Failed"
        if told or self.stop.is_set():
            return "Stopped" if self.stop.is_set() else "MaxRuntimeExceeded"
        if code:
            failure = min(self.folder.glob("ml*/output/failure"))
            self.reason = "AlgorithmError: " + failure.read_text()[:1000]
        return "Failed" if code else "Completed"

    def _attempt(self, name, must_end):
        """Return the worst exit code of the hosts' containers, or None if they were ended."""
        self._enter("Downloading", DATA)
        count = self.request["ResourceConfig"]["InstanceCount"]
        # On one machine, hosts can only be told apart by their loopback addresses.
        hosts = [f"127.0.0.{n + 1}" for n in range(count)] if count > 1 else ["algo-1"]
        bases = [self.folder / f"{name}{n or ''}" for n in range(count)]
        meeting = {"MASTER_PORT": str(free_port())}
        with contextlib.ExitStack() as stack:
            for base, host in zip(bases, hosts, strict=True):
                self._configure(base, host, hosts)
                stack.enter_context(self._kept(base / "checkpoints"))
                for channel in self.request.get("InputDataConfig", ()):
                    path = base / "input/data" / channel["ChannelName"]
                    stack.enter_context(staged(self.aws, channel, path))
            if not self.is_warm:
                self._pull_image()
            self._enter("Training", "Training image download completed. Training in progress.")
            containers = self.containers = [
                stack.enter_context(self._container(base, meeting)) for base in bases
            ]
            while None in (codes := [c.poll() for c in containers]) and not any(codes):
                if must_end(bases[0]):
                    return None
                time.sleep(0.05)
            return next(filter(None, codes), 0)

    @contextlib.contextmanager
    def _container(self, base, variables):
        with (self.folder / "log.txt").open("ab") as log:
            container = subprocess.Popen(
                [self.aws.python, "-c", _TRAIN],
                env=self._environment(base) | variables,
                cwd=base,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        yield container
        if container.poll() is None:
            for process in psutil.Process(container.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            os.killpg(container.pid, signal.SIGKILL)
            container.wait()

    @contextlib.contextmanager
    def _kept(self, folder):
        """A folder of checkpoints comes from S3 before the container starts, and goes back."""
        if not (settings := self.request.get("CheckpointConfig")):
            yield
            return
        folder.mkdir()
        s3, (bucket, prefix) = self.aws.s3, address(settings["S3Uri"])
        for item in s3.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/").get("Contents", ()):
            s3.download_file(bucket, item["Key"], folder / Path(item["Key"]).name)
        yield
        for file in folder.iterdir():
            s3.upload_file(file, bucket, f"{prefix}/{file.name}")

    def _configure(self, base, host, hosts):
        for name in ("input/config", "input/data", "model", "output/data", "tmp"):
            (base / name).mkdir(parents=True)
        channels = self.request.get("InputDataConfig", ())
        files = {
            "hyperparameters": self.request["HyperParameters"],
            "resourceconfig": {
                "current_host": host,
                "hosts": hosts,
                "network_interface_name": "lo",
            },
            "inputdataconfig": {
                c["ChannelName"]: {"TrainingInputMode": c.get("InputMode", "File")}
                for c in channels
            },
        }
        for name, content in files.items():
            (base / "input/config" / f"{name}.json").write_text(json.dumps(content))

    def _environment(self, base):
        """No route to the tracking server or the control plane, and no folder of the user's."""
        kept = {key: os.environ[key] for key in os.environ if key.startswith("AWS_")}
        return (
            kept
            | self.aws.in_container(base)
            | self.request["Environment"]
            | {
                "PATH": os.pathsep.join([str(Path(self.aws.python).parent), "/usr/bin", "/bin"]),
                "HOME": str(base),
                "TMPDIR": str(base / "tmp"),
                "SAGEMAKER_BASE_DIR": str(base),
                "SM_STUDIO_LOCAL_MODE": "true",
                "AWS_REGION": "us-east-1",
                "AWS_ENDPOINT_URL_S3": self.aws.s3.meta.endpoint_url,
            }
        )
