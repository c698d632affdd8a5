"""A Hugging Face dataset in torch format, beside its own iterator."""

import tempfile
from functools import cache

import numpy as np
import pyarrow as pa
from torch.nn.utils.rnn import pad_sequence

import datasets
from bridgecore import convert
from bridgecore.streams import TableReader
from harness import EPOCH, Table, compare, sized

ROWS, BATCH = sized(20_000, 600), 256
FOLDER = tempfile.TemporaryDirectory()


@cache
def stored(name):
    """Return a dataset that is mapped from disk, in chunks of 1,000 rows, as a loaded one is."""
    random = np.random.default_rng(0)
    offsets = np.r_[0, random.integers(1, 200, ROWS).cumsum()].astype("i4")
    columns = {
        "numbers": {f"c{i}": random.random(ROWS) for i in range(8)},
        "embeddings": {
            "x": pa.FixedSizeListArray.from_arrays(random.random(ROWS * 128, "f4"), 128)
        },
        "token ids": {
            "x": pa.ListArray.from_arrays(offsets, random.integers(1, 999, offsets[-1], "i4"))
        },
    }[name]
    datasets.disable_progress_bars()
    table = pa.table(columns | {"label": np.arange(ROWS)})
    datasets.Dataset(table).save_to_disk(f"{FOLDER.name}/{name}")
    return datasets.load_from_disk(f"{FOLDER.name}/{name}").with_format("torch")


def ours(dataset):
    is_ragged = getattr(dataset.features.get("x"), "length", 0) < 0
    reader = TableReader(dataset, BATCH, pad_values={"x": 0} if is_ragged else None)
    return reader.converted("torch", columns=["x", "label"] if is_ragged else None)


def as_tensors(dataset):
    return convert(convert(dataset, "example"), "torch")


def own(dataset):
    for batch in dataset.iter(BATCH):
        yield {n: pad_sequence(v, True) if isinstance(v, list) else v for n, v in batch.items()}


def epochs():
    rows = []
    for name in ("numbers", "embeddings", "token ids"):
        dataset = stored(name)
        forms = {
            "in order": dataset,
            "after `shuffle()`": dataset.shuffle(0),
            "streaming": dataset.to_iterable_dataset().with_format("torch"),
        }
        for form, x in forms.items():
            names, peers = globals() | {"x": x}, {"`dataset.iter(256)`": "own(x)"}
            rows.append(compare(f"{name}, {form}", "ours(x)", peers, names, timed=EPOCH))
    return Table("An epoch of 20,000 rows in torch format, in batches of 256", rows, target=5)


def whole():
    rows = []
    for name in ("numbers", "embeddings"):
        names = globals() | {"x": stored(name).shuffle(0)}
        rows.append(compare(name, "as_tensors(x)", {"`dataset[:]`": "x[:]"}, names))
    return Table("All of a shuffled dataset, as a dict of tensors", rows, target=5)


BENCHMARKS = [epochs, whole]
