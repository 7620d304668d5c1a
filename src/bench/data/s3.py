"""A prefix in any S3-compatible store. Credentials are found as the AWS CLI finds them."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from bench.core.errors import InputError
from bench.core.files import split_s3
from bench.data.storage import Entry, Storage, is_litter

_ATTEMPTS = 4
# The most that a dropped connection loses.
_PIECE = 1 << 18
_DROPS = "The connection keeps dropping. Check the network, and any proxy on the way."
_REMEDIES = {
    "NoSuchBucket": "Create the bucket, or correct its name.",
    "NoSuchKey": "The object has gone since the sweep began. Start a new sweep.",
    "NoCredentialsError": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    "AccessDenied": "Check that these credentials may list, read and, to upload, write there.",
    "InvalidAccessKeyId": "Check the credentials, and that they are for this endpoint.",
    "SignatureDoesNotMatch": "Check the secret key.",
    "ResponseStreamingError": _DROPS,
    "IncompleteReadError": _DROPS,
    "ConnectionClosedError": _DROPS,
}


class S3Storage(Storage):
    is_folder = False

    def __init__(self, uri: str, endpoint: str | None, connections: int = 32) -> None:
        super().__init__(uri.rstrip("/"))
        self.bucket, prefix = split_s3(self.root)
        self.prefix = f"{prefix}/" if prefix else ""
        self.endpoint = endpoint
        self.on_drop: Callable[[], object] = lambda: None
        try:
            import boto3
            from botocore.config import Config
        except ImportError:
            raise InputError(f"{uri} needs boto3. Get it with: pip install boto3.") from None
        settings = Config(
            max_pool_connections=connections,
            connect_timeout=10,
            retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
            # Stores other than AWS's often do not know the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self.explained():
            self.client = boto3.Session().client("s3", endpoint_url=endpoint, config=settings)
        self.endpoint = self.client.meta.endpoint_url

    @contextmanager
    def explained(self, name: str = "") -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            text = f"{type(error).__name__} {error}"
            remedy = next(
                (remedy for code, remedy in _REMEDIES.items() if code in text),
                "Check the address, and data_source.endpoint or AWS_ENDPOINT_URL.",
            )
            where = f"{self.path(name).rstrip('/')} at {self.endpoint or 'S3'}"
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"Cannot use {where}: {cause}. {remedy}") from None

    def entries(self) -> Iterator[Entry]:
        pages = self.client.get_paginator("list_objects_v2")
        with self.explained():
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix):
                for found in page.get("Contents", ()):
                    name = found["Key"].removeprefix(self.prefix)
                    if name and not name.endswith("/"):  # not a console's empty "folder"
                        litter = any(not part or is_litter(part) for part in name.split("/"))
                        yield Entry(name, found["Size"], found.get("ETag"), litter)

    def open(self, name: str, buffer: int = 1 << 20) -> BinaryIO:
        return io.BufferedReader(_Object(self, name), max(buffer, io.DEFAULT_BUFFER_SIZE))

    def read(self, name: str, start: int = 0, end: int | None = None) -> bytes:
        with _Object(self, name, start, end) as stream:
            return b"".join(iter(lambda: stream.take(_PIECE), b""))


class _Object(io.RawIOBase):
    """An object's bytes as a stream that resumes when a connection drops."""

    def __init__(self, store: S3Storage, name: str, start: int = 0, end: int | None = None) -> None:
        self._store, self._name, self._position, self._end = store, name, start, end
        self._body: Any = None
        with store.explained(name):
            self._request()

    def _request(self) -> None:
        store = self._store
        last = "" if self._end is None else self._end - 1
        part = {"Range": f"bytes={self._position}-{last}"} if self._position or self._end else {}
        reply = store.client.get_object(Bucket=store.bucket, Key=store.prefix + self._name, **part)
        self._body = reply["Body"]

    def take(self, most: int) -> bytes:
        from botocore.exceptions import BotoCoreError

        with self._store.explained(self._name):
            for attempt in range(_ATTEMPTS):
                try:
                    content: bytes = self._body.read(min(most, _PIECE))
                    break
                except BotoCoreError:
                    if attempt == _ATTEMPTS - 1:
                        raise
                    self._store.on_drop()
                    time.sleep(0.1 * 2**attempt)
                    self._request()
        self._position += len(content)
        return content

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self.take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
        super().close()
