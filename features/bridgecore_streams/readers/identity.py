"""What a reader's state belongs to: its data, and the options that decide its batches."""

from __future__ import annotations

import zlib

from bridgecore_streams.place import TAKES, Identity
from bridgecore_streams.readers import order
from bridgecore_streams.readers.plan import EpochPlan
from bridgecore_streams.readers.sources import RowSource
from bridgecore_streams.stream_items import length_of

_LONGEST = 120


def identity_of(source: RowSource, plan: EpochPlan) -> Identity:
    """Return the reader's part of a state. Each key is named in the error if it differs."""
    conformer = source.conformer
    options = {
        "columns": conformer.columns,
        "dtype": conformer.dtype,
        "fill": conformer.fill,
        "schema": conformer.required,
        "categories": conformer.categories,
        "pad_values": conformer.pad_values,
        "layout": sorted(conformer.ragged),
    }
    # Only reading a stream would show its columns.
    held = source.schema(0).values() if source.total is not None else ()
    return {
        "source": source.kind,
        "rows": source.total,
        "items": length_of(source.stream),  # It tells apart the shards of an inner reader.
        "data": source.checksum(),
        "batch_columns": _short(", ".join(f"{each.name}: {each.dtype}" for each in held)),
        "batch_size": plan.batch_size,
        TAKES: 1,
        "last_batch": plan.last_batch,
        "shuffle": plan.seed is not None,
        "seed": plan.seed,
        "window": source.window(plan),
        "numpy_random_numbers": None if plan.seed is None else order.checksum(),
    } | {name: _short(_text(value)) for name, value in options.items()}


def _text(option: object) -> str:
    return str(dict(sorted(option.items())) if isinstance(option, dict) else option)


def _short(text: str) -> str:
    text = text.encode("ascii", "backslashreplace").decode()
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST - 12]}... {zlib.crc32(text.encode()):08x}"
