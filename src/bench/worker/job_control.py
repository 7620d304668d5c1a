"""What a SageMaker job exchanges with its controller through S3: results, its deadline, a stop."""

import contextlib
import json
import os
import shutil
import signal
import time
from pathlib import Path

from bench.core.files import split_s3
from bench.core.job_order import ARTIFACTS, DEADLINE, ENDED_BY, SECONDS, STOP, JobOrder, results_of
from bench.core.spec import TrialFolder

# The job ends this long before its limit, to send its results: a twentieth of the limit,
# but within these.
_LEAST_MARGIN_SECONDS, _MOST_MARGIN_SECONDS = 3, 30
# A deadline that was written longer before the program began is that of a spot job's last attempt.
_TOOLKIT_SECONDS = 180


class JobControl:
    def __init__(self, order: JobOrder, max_run_sec: int, sends_results: bool) -> None:
        import boto3
        from botocore.config import Config

        self._order, self._sends_results = order, sends_results
        region = os.environ.get("AWS_REGION")
        self._client = boto3.client("s3", region_name=region)
        # A look that hangs must not hold up the deadline.
        quick = Config(connect_timeout=3, read_timeout=3, retries={"total_max_attempts": 1})
        self._looking = boto3.client("s3", region_name=region, config=quick)
        self._began, self._parent = time.time(), os.getppid()
        self._margin = min(_MOST_MARGIN_SECONDS, max(_LEAST_MARGIN_SECONDS, max_run_sec / 20))
        # Until the controller says how much of the limit the download and the image took.
        self._deadline, self._knows_deadline = self._began + max_run_sec, False
        self._next_look = 0.0
        self.cause: str | None = None
        signal.signal(signal.SIGTERM, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self.cause = self.cause or STOP

    def why_to_end(self) -> str | None:
        """DEADLINE or STOP, once either has come."""
        if self.cause is None and time.monotonic() >= self._next_look:
            self._look()
            self._next_look = time.monotonic() + self._order.poll_sec
        if self.cause is None and time.time() >= self._deadline - self._margin:
            self.cause = DEADLINE
        if self.cause is None and os.getppid() != self._parent:  # the signal ended the toolkit
            self.cause = STOP
        return self.cause

    def _look(self) -> None:
        if self._read(f"{self._order.prefix}/{STOP}") is not None:
            self.cause = STOP
        if not self._knows_deadline and (stored := self._read(f"{self._order.prefix}/{DEADLINE}")):
            told = json.loads(stored)
            if told["training_began"] >= self._began - _TOOLKIT_SECONDS:
                self._deadline, self._knows_deadline = told["deadline"], True

    def _read(self, uri: str) -> bytes | None:
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, key = split_s3(uri)
        with contextlib.suppress(BotoCoreError, ClientError):
            return bytes(self._looking.get_object(Bucket=bucket, Key=key)["Body"].read())
        return None

    def sent_journal(self, index: int) -> bytes | None:
        """By an earlier attempt of a spot job."""
        return self._read(f"{self._results(index)}/{TrialFolder(Path()).journal.name}")

    def _results(self, index: int) -> str:
        return results_of(self._order.prefix, index, self._order.indices)

    def send_log(self, index: int, trial: TrialFolder) -> None:
        """Before the trial starts. If the job then dies, this shows which trial was running."""
        self._send(index, [trial.log])

    def send_results(self, index: int, trial: TrialFolder) -> None:
        files = [trial.log, trial.path / SECONDS, trial.journal]
        if any(trial.artifacts.glob("*")):
            stem = str((trial.path / ARTIFACTS).with_suffix(""))
            files.insert(0, Path(shutil.make_archive(stem, "zip", trial.artifacts)))
        self._send(index, files)

    def _send(self, index: int, files: list[Path]) -> None:
        bucket, prefix = split_s3(self._results(index))
        for file in files if self._sends_results else ():
            self._client.upload_file(str(file), bucket, f"{prefix}/{file.name}")

    def send_cause(self) -> None:
        if self.cause and self._sends_results:
            bucket, key = split_s3(f"{self._order.prefix}/{ENDED_BY}")
            self._client.put_object(Bucket=bucket, Key=key, Body=self.cause.encode())
