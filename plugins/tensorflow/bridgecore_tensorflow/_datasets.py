"""Streams as `tf.data` datasets, and the reverse.

Each call from the graph into Python costs more than a small batch does. So a reader hands over
large blocks, and the graph cuts them into batches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import BridgeError, DataReader, Example, Schema, convert
from bridgecore.streams import Detached, Selection, Stream, TableReader
from bridgecore_tensorflow import _exit, _specs

Epoch = Callable[[], Iterable[Any]]

_SAMPLE = 4
"""How many batches show what a stream without a schema holds."""


def make(source: object, features: Iterable[str] | None, dtypes: object) -> Any:
    selection = Selection(source, features, dtypes)
    return _dataset(source, selection, {"dtype": selection.dtype}, picks=True)


def from_stream(source: object, **options: Any) -> Any:
    # tf.data takes the first CPU in place of a device that is missing. `convert` refuses.
    device = convert(np.zeros(1), "tensorflow", device=options.get("device") or "cpu").device
    dataset = _dataset(source, Selection(None, None, None), options, picks=False)
    if device.endswith("CPU:0"):
        return dataset
    return dataset.apply(tf.data.experimental.prefetch_to_device(device, buffer_size=1))


def batches(dataset: Any) -> Iterator[Any]:
    """Iterate over one epoch."""
    specs = tf.nest.flatten(dataset.element_spec)
    has_text = any(getattr(spec, "dtype", None) == tf.string for spec in specs)
    return map(_with_examples, dataset) if has_text else iter(dataset)


def _with_examples(batch: Any) -> Any:
    """Make Examples of feature dicts with text, which targets without strings take as lists."""
    if type(batch) is tuple:
        return tuple(map(_with_examples, batch))
    columns = batch.items() if isinstance(batch, Mapping) else ()
    if not columns or not all(isinstance(n, str) and tf.is_tensor(c) for n, c in columns):
        return batch
    rows = {tuple(column.shape[:1]) for column in batch.values()}
    has_text = any(column.dtype == tf.string for column in batch.values())
    return Example(batch) if has_text and len(rows) == 1 and () not in rows else batch


def _dataset(source: Any, selection: Selection, options: dict[str, Any], *, picks: bool) -> Any:
    options = options | {"device": "cpu"}
    if isinstance(source, TableReader):
        options["readonly"] = True  # Nothing else has a block's memory.

    def tensors(batch: object) -> Any:
        picked = selection.pick(batch) if picks else batch
        return _specs.element(convert(picked, "tensorflow", **options))

    stream = Stream(source)
    was_resuming = stream.is_resuming

    def generated(epoch: Epoch, spec: Any) -> Any:
        def checked() -> Iterable[Any]:
            if stream.is_resuming and not was_resuming:
                raise BridgeError("This dataset is older than the loaded state. Make it again.")
            return epoch()

        return _generated(checked, spec)

    lasting = selection.stream(stream, "tensorflow", picks=picks, **options)
    epochs = Detached(lambda: map(_specs.element, lasting))
    # These options change shapes, and padding depends on the batch.
    layout = options.get("layout")
    is_reshaped = (
        options.get("pad") is not None or layout == "ragged" or isinstance(layout, Mapping)
    )
    if is_reshaped or not isinstance(source, DataReader):
        first = stream.source
        schema = first.read_schema() if isinstance(first, DataReader) else Schema()
        pad = (options if "pad" in options else stream.collated or {}).get("pad")
        dataset = generated(*_sampled(stream, epochs.__iter__, schema, pad))
    elif isinstance(source, TableReader):
        spec = _specs.from_schema(source.read_schema(), source.ragged, tensors)
        blocks = generated(Detached(lambda: map(tensors, source.blocks())).__iter__, spec)
        dataset = _cut(blocks, source.batch_size, is_even=source.last_batch != "short")
    else:
        spec = _specs.from_schema(source.read_schema(), _ragged_in(source), tensors)
        dataset = generated(epochs.__iter__, spec)
    with suppress(TypeError):  # The source has no len.
        if was_resuming:
            dataset = _up_to(dataset, len(stream))
        else:
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(stream)))
    # Breaking out waits for a batch that is being read ahead, so that happens only on request.
    settings = tf.data.Options()
    settings.experimental_optimization.inject_prefetch = False
    settings.experimental_optimization.map_parallelization = False
    return dataset.with_options(settings)


def _up_to(dataset: Any, count: int) -> Any:
    """Give the dataset that cardinality, although its first epoch is shorter.

    Keras would otherwise cut all epochs to the first one's length. An empty dataset that repeats
    counts as endless, and ends at once.
    """
    nothing = tf.data.Dataset.range(1).filter(lambda _number: False).flat_map(lambda _: dataset)
    return dataset.concatenate(nothing.repeat()).take(count)


def _ragged_in(reader: DataReader) -> list[str]:
    """Return the columns that are ragged. A schema does not tell them from padded ones."""
    names = [name for name, attribute in reader.read_schema().items() if None in attribute.shape]
    if names and reader.peek_example() is None:  # It is at the end of an epoch.
        reader.reset()
    batch = reader.peek_example() if names else None
    if batch is None:
        return []
    return [name for name in names if type(getattr(batch[name], "shape", (0, 0))[1]) is not int]


def _sampled(stream: Stream, epoch: Epoch, schema: Schema, pad: object) -> tuple[Epoch, Any]:
    """Return the epochs and spec of a stream whose steps may change the schema. One starts now."""
    begun: list[Iterable[Any]] = []
    for _ in range(1 + stream.is_resuming):  # A state may leave nothing of its epoch.
        rest = iter(epoch())
        sample = list(islice(rest, _SAMPLE))
        begun.insert(0, chain(sample, rest))
        if sample:
            break

    def next_epoch() -> Iterable[Any]:
        if not stream.has_begun:  # Another epoch or place has been chosen since.
            begun.clear()
        return begun.pop() if begun else epoch()

    return next_epoch, _specs.from_sample(sample, schema, pad)


def _generated(epoch: Epoch, spec: Any) -> Any:
    check = _specs.checker(spec)

    def generate() -> Iterator[Any]:
        try:
            with _exit.running():
                yield from map(check, epoch())
        except Exception as error:
            # Only the text leaves the graph, and a ValueError is an InvalidArgumentError there.
            raise ValueError(f"{type(error).__name__}: {error}") from error

    dataset = tf.data.Dataset.from_generator(generate, output_signature=spec)
    _exit.watch(dataset, generate)
    return dataset


def _cut(blocks: Any, size: int, *, is_even: bool) -> Any:
    """Return the blocks' consecutive slices of `size` rows."""
    if all(isinstance(spec, tf.TensorSpec) for spec in blocks.element_spec.values()):
        return blocks.rebatch(size, drop_remainder=is_even)

    def slices(block: dict[str, Any]) -> Any:
        first = next(iter(block.values()))
        rows = (
            first.nrows(tf.int64)
            if isinstance(first, tf.RaggedTensor)
            else tf.shape(first, tf.int64)[0]
        )
        cutters = {name: _cutter(column, rows, size) for name, column in block.items()}

        def batch(index: Any) -> dict[str, Any]:
            count = size if is_even else tf.minimum(rows - index * size, size)
            return {name: cut(index, count) for name, cut in cutters.items()}

        return tf.data.Dataset.range((rows + size - 1) // size).map(batch)

    return blocks.flat_map(slices)


def _ragged_rows(column: Any, start: Any, stop: Any) -> Any:
    """Return `column[start:stop]`, without the checks and the scans that indexing adds."""
    if not isinstance(column, tf.RaggedTensor):
        return column[start:stop]
    splits = column.row_splits[start : stop + 1]
    values = _ragged_rows(column.values, splits[0], splits[-1])
    return tf.RaggedTensor.from_row_splits(values, splits - splits[0], validate=False)


def _cutter(column: Any, rows: Any, size: int) -> Callable[[Any, Any], Any]:
    """Return `cut(index, count)`. `rebatch` takes only dense tensors, and `sparse.slice` scans."""
    rest = column.shape[1:]
    if isinstance(column, tf.RaggedTensor):
        return lambda index, count: _ragged_rows(column, index * size, index * size + count)
    if not isinstance(column, tf.SparseTensor):

        def dense(index: Any, count: Any) -> Any:
            part = column[index * size : index * size + count]
            return tf.ensure_shape(part, [count if isinstance(count, int) else None, *rest])

        return dense
    starts = tf.searchsorted(column.indices[:, 0], tf.range(0, rows + size, size), out_type="int64")
    first_axis = tf.constant([1] + [0] * len(rest), tf.int64)

    def sparse(index: Any, count: Any) -> Any:
        entries = slice(starts[index], starts[index + 1])
        indices = column.indices[entries] - index * size * first_axis
        return tf.SparseTensor(
            indices, column.values[entries], tf.stack([tf.cast(count, tf.int64), *rest])
        )

    return sparse
