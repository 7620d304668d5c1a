"""Parquet and Arrow files with a column of text or of token IDs."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from bench.data.formats import arrow
from bench.text.formats import Documents, Row


class Arrow(Documents):
    table: type[arrow.Arrow | arrow.Parquet] = arrow.Arrow

    def rows(self, stream: BinaryIO, keys: list[str] | None) -> Iterator[Row]:
        with arrow.naming_damage():
            batches = self.table(self.layout).open(stream, keys)
            names = [name for name in next(batches).names if keys is None or name in keys]
            for batch in batches:
                for values in zip(*(_values(batch[name]) for name in names), strict=True):
                    yield dict(zip(names, values, strict=True))


class Parquet(Arrow):
    table = arrow.Parquet


def _values(column: Any) -> Any:
    """Lists of whole numbers come as arrays, which is many times faster."""
    has_numbers = pa.types.is_integer(getattr(column.type, "value_type", pa.null()))
    return column.to_numpy(zero_copy_only=False) if has_numbers else column.to_pylist()
