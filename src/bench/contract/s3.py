"""Addresses in S3."""

S3 = "s3://"


def split_s3(uri: str) -> tuple[str, str]:
    """The bucket and the key."""
    bucket, _, key = uri.removeprefix(S3).partition("/")
    return bucket, key
