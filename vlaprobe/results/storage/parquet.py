"""Parquet files that tell whether they are whole, even when only a few columns are wanted."""

import io
import zlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_CHECKSUM = b"vlaprobe.crc32"  # in the footer: a count of the bytes before it, and their CRC


def encode(table: pa.Table) -> bytes:
    """Return a table as Parquet, with a checksum."""
    buffer = io.BytesIO()
    # Dictionaries suit the repeated text, and only slow down the trace's numbers.
    texts = [field.name for field in table.schema if field.type == pa.string()]
    with pq.ParquetWriter(buffer, table.schema, compression="zstd", use_dictionary=texts) as writer:
        writer.write_table(table)
        body = buffer.getvalue()
        writer.add_key_value_metadata({_CHECKSUM: f"{len(body)} {zlib.crc32(body)}"})
    return buffer.getvalue()


def read(file: Path, columns: list[str] | None = None, optional: Iterable[pa.Field] = ()) -> pa.Table:
    """Read a table, with null for `optional` columns that it lacks. Damage raises OSError or ValueError."""
    content = file.read_bytes()
    try:
        parquet = pq.ParquetFile(pa.BufferReader(content))
        length, checksum = map(int, (parquet.metadata.metadata or {})[_CHECKSUM].split())
        if zlib.crc32(memoryview(content)[:length]) != checksum:
            raise ValueError("its checksum is wrong")
        table = parquet.read(columns, use_threads=False)
        for field in optional:
            if field.name not in table.column_names:
                table = table.append_column(field, pa.nulls(len(table), field.type))
        return table.select(columns or table.column_names)
    except KeyError as error:
        raise ValueError("it lacks a column or its checksum") from error
    except pa.ArrowException as error:
        raise ValueError(error) from error
