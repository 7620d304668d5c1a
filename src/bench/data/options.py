"""The built-in formats and data sources, and the datasets that are no more than files."""

from dataclasses import replace

from bench.core.formats import ANY_FORMAT, DEFAULT_FORMAT, Format
from bench.core.options import Channel, Dataset, DataSource

DATASETS = {
    "folder": Dataset(
        entry="bench.data.prepare:locate_folder",
        check="bench.data.prepare:check_folder",
        reads=[
            *("path", "image_key", "label_key", "shape", "survey"),
            *("splits", "labels", "label_file", "numeric_classes"),
        ],
    ),
    "none": Dataset(),
}

_ARRAY_RECORD = r"\.array_?record(-\d+-of-\d+)?$"
_TFRECORD = Format(
    entry="bench.data.formats.tfrecord:TFRecord",
    suffix=".tfrecord",
    pattern=r"(\.(tfrecords?|tfrec|tfr|records?)([-_]\d+)?|-\d+-of-\d+)(\.gz(ip)?)?$",
    not_pattern=_ARRAY_RECORD,
    packages=["google.protobuf", "google_crc32c"],
    install="pip install protobuf google-crc32c",
)
_ARROW = Format(
    entry="bench.data.formats.arrow:Arrow",
    suffix=".arrow",
    may_be_metadata=True,
    packages=["pyarrow"],
    install="pip install pyarrow",
)
FORMATS = {
    DEFAULT_FORMAT: Format(entry="bench.data.formats.files:Files", sharded=False),
    "tfrecord": _TFRECORD,
    # Its files have the same names, so the codec tells it by the first record.
    "tfrecord-raw": replace(_TFRECORD, decoded=True),
    "webdataset": Format(
        entry="bench.data.formats.webdataset:WebDataset", suffix=".tar", pattern=r"\.tgz$"
    ),
    "parquet": replace(
        _ARROW,
        entry="bench.data.formats.arrow:Parquet",
        suffix=".parquet",
        pattern=r"\.(parq|pq)$",
        can_gzip=False,
    ),
    # Hugging Face's library leaves the results of `map` beside the data.
    "arrow": replace(_ARROW, not_pattern=r"(^|/)cache-[0-9a-f]{16}[^/]*$", needs_folder=True),
    "array-record": Format(
        entry="bench.data.formats.array_record:ArrayRecord",
        suffix=".array_record",
        pattern=_ARRAY_RECORD,
        needs_folder=True,
        can_gzip=False,
        packages=["array_record", *_TFRECORD.packages],
        install="pip install grain (bench's extra `grain`)",
    ),
    # LitData's own names are left to ANY_FORMAT, since its chunks may hold anything.
    "litdata": Format(
        entry="bench.data.formats.litdata:LitData",
        suffix=".litdata.bin",
        index_file="index.json",
        can_gzip=False,
        packages=["litdata"],
        install="pip install litdata (bench's extra `litdata`)",
    ),
    ANY_FORMAT: Format(entry="bench.data.formats.codec:Codec", sharded=False),
}

_FROM_S3 = DataSource(
    check="bench.data.staging:check_s3",
    stage="bench.data.staging:in_s3",
    reads=["uri", "endpoint"],
    packages=["boto3"],
    install="pip install boto3",
)
_SHARED = DataSource(
    entry="bench.data.sources.local:shared",
    check="bench.data.staging:check_mount",
    stage="bench.data.staging:on_mount",
    reads=["path", "endpoint", "cache"],
    channel=Channel(
        "FSxLustre",
        "bench.data.sources.local:file_system_channel",
        ["file_system_id", "directory", "subnets", "security_group_ids", "cache"],
    ),
)
DATA_SOURCES = {
    "local": DataSource(entry="bench.data.sources.local:local", reads=["cache"]),
    "throttled": DataSource(
        entry="bench.data.sources.throttled:throttled",
        check_format="bench.data.sources.source:needs_storage_reads",
        reads=["latency_ms", "mb_per_sec"],
    ),
    "file": replace(
        _FROM_S3,
        entry="bench.data.sources.s3:downloaded",
        reads=["uri", "endpoint", "connections", "scratch", "cache"],
        channel=Channel("File", "bench.data.sources.local:local", ["cache"]),
    ),
    "fastfile": replace(
        _FROM_S3,
        entry="bench.data.sources.s3:mounted",
        check_format="bench.data.sources.s3:check_mountable",
        needs_linux=True,
        programs=["rclone", "fusermount3"],
        install="apt install rclone fuse3",
        channel=Channel("FastFile", "bench.data.sources.local:fastfile_channel", []),
    ),
    "pipe": replace(
        _FROM_S3,
        entry="bench.data.sources.pipe:piped",
        check_format="bench.data.sources.pipe:check_streamable",
        has_folder=False,
        channel=Channel("Pipe", "bench.data.sources.pipe:pipe_channel", []),
    ),
    "stream": replace(
        _FROM_S3,
        entry="bench.data.sources.s3:streamed",
        check_format="bench.data.sources.source:needs_storage_reads",
        has_folder=False,
        channel=Channel("None"),
    ),
    "fsx": _SHARED,
    "efs": replace(_SHARED, channel=replace(_SHARED.channel, kind="EFS")),
}
