"""The built-in loader, model, datasets and formats for text."""

from dataclasses import replace

from bench.core.formats import Format
from bench.core.options import Dataset, Loader, Option

INSTALL = "pip install transformers (bench's extra `text`)"

LOADERS = {
    "text": Loader(
        entry="bench.text.loader:batches",
        is_text=True,
        readers=1,
        unchecked="it reads text, and the probes are images",
    )
}
MODELS = {
    "causal-lm": Option(
        entries={"pytorch": "bench.text.models:causal_lm"},
        is_text=True,
        reads=["arch", "options"],
        packages=["transformers"],
        install=INSTALL,
    )
}
DATASETS = {
    "text": Dataset(
        entry="bench.data.prepare:locate_folder",
        check="bench.data.prepare:check_folder",
        is_text=True,
        reads=["path", "text_key", "splits", "survey"],
    ),
    "text-sample": Dataset(
        entry="bench.text.sample:generate", is_text=True, format="jsonl", reads=["count"]
    ),
}
_ARROW = Format(
    entry="bench.text.tables:Arrow",
    is_text=True,
    suffix=".arrow",
    not_pattern=r"(^|/)cache-[0-9a-f]{16}[^/]*$",
    packages=["pyarrow"],
    install="pip install pyarrow",
)
FORMATS = {
    # C4 and others call their gzipped lines .json.gz.
    "jsonl": Format(
        entry="bench.text.formats:JsonLines",
        is_text=True,
        suffix=".jsonl",
        pattern=r"\.(ndjson(\.gz)?|json\.gz)$",
    ),
    "text-parquet": replace(
        _ARROW, entry="bench.text.tables:Parquet", suffix=".parquet", pattern=r"\.(parq|pq)$"
    ),
    "text-arrow": _ARROW,
}
