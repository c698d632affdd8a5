"""Arrays on disk, columns that become one matrix, and a decoder on several threads."""

import io
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import zarr
from PIL import Image
from torch.utils.data import DataLoader

from bridgecore.streams import Stream, TableReader  # noqa: F401
from harness import EPOCH, Table, compare, peak_bytes, sized
from results import epoch

SIZE, WIDTH, CHUNK = 256, 128, 1024
FORMS = ("HDF5", "HDF5, contiguous", "zarr")


def stored(form, path, rows, *, written=True):
    """Return arrays on disk. Those that are not written read as zeros, and take no room."""
    group = zarr.open_group(path) if form == "zarr" else h5py.File(path, "w")
    create = group.create_array if form == "zarr" else group.create_dataset
    table = {}
    for name, shape, dtype in (("x", (WIDTH,), "float32"), ("id", (), "int64")):
        chunks = None if "contiguous" in form else (CHUNK, *shape)
        table[name] = create(name, shape=(rows, *shape), dtype=dtype, chunks=chunks)
    if written:
        table["x"][:] = np.random.default_rng(0).random((rows, WIDTH), "float32")
        table["id"][:] = np.arange(rows)
    return table


def sorted_reads(table):
    """The labels are small, so they are read once."""
    ids, x = table["id"][:], getattr(table["x"], "oindex", table["x"])
    for rows in np.random.default_rng(0).permutation(len(ids)).reshape(-1, SIZE):
        rows.sort()
        yield {"x": x[rows], "id": ids[rows]}


def on_disk():
    ours, rows, flat = "TableReader(table, SIZE, shuffle=True)", [], True
    peers, count = {"sorted indices": "sorted_reads(table)"}, 32 * CHUNK
    with tempfile.TemporaryDirectory() as folder:
        for form in FORMS:
            names = globals() | {"table": stored(form, Path(folder, form), count)}
            seconds = form != "zarr"  # Its peer takes so long that one round has to do.
            job = f"{form}, {count:,} x {WIDTH}"
            rows.append(
                compare(job, ours, peers, names, view=epoch(True), timed=EPOCH, seconds=seconds)
            )
            peaks = []
            for many in (8 * count, sized(80, 9) * count):
                path = Path(folder, f"{form} {len(peaks)}")
                names["table"] = stored(form, path, many, written=False)
                peaks.append(peak_bytes(f"sum(1 for _ in {ours})", names) / 2**20)
            rows[-1].notes["peak memory, at 8 and 80 times"] = "{:.0f} and {:.0f} MiB".format(
                *peaks
            )
            flat &= peaks[1] <= 1.1 * peaks[0]
    goals = {"ten times the rows in the same peak memory, within 10%": flat}
    return Table("A shuffled epoch of arrays on disk", rows, target=3, goals=goals)


def by_batch(table, features, join, shuffle):
    columns, count = [np.asarray(table[name]) for name in features], len(table["id"])
    ids, order = np.asarray(table["id"]), np.random.default_rng(0).permutation(count)
    for start in range(0, count, SIZE):
        rows = order[start : start + SIZE] if shuffle else slice(start, start + SIZE)
        yield {"x": join([column[rows] for column in columns]), "id": ids[rows].copy()}


def column_groups():
    count, features, rows = sized(200, 8) * SIZE, [f"c{n}" for n in range(200)], []
    ours = "TableReader(table, SIZE, columns=group, dtype='float32', shuffle=shuffle)"
    joins = {
        "`np.stack`": "np.stack(c, 1, dtype='float32')",
        "`np.array`, transposed": "np.array(c, 'float32').T.copy()",
    }
    peers = {way: f"by_batch(table, features, lambda c: {j}, shuffle)" for way, j in joins.items()}
    for dtype in ("float32", "float64"):
        random = np.random.default_rng(0)
        table = {name: random.random(count, dtype) for name in features} | {"id": np.arange(count)}
        for shuffle in (False, True):
            names = {"table": table, "features": features, "shuffle": shuffle}
            names |= globals() | {"group": {"x": features, "id": "id"}}
            job = f"{count:,} rows of {dtype}, {'shuffled' if shuffle else 'in order'}"
            rows.append(compare(job, ours, peers, names, view=epoch(shuffle), timed=EPOCH))
    return Table("200 columns as one float32 `x`, beside stacking each batch", rows, target=2)


def decode(data):
    with Image.open(io.BytesIO(data)) as image:
        return np.array(image.resize((224, 224), Image.Resampling.BICUBIC))


def by_executor(files):
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(decode, files)


def by_loader(files):
    return iter(DataLoader(files, batch_size=None, num_workers=2, collate_fn=decode))


def decoding():
    pixels, file = np.random.default_rng(0).integers(0, 255, (60, 80, 3), "uint8"), io.BytesIO()
    Image.fromarray(pixels).resize((640, 480)).save(file, "JPEG", quality=90)
    names = globals() | {"files": [file.getvalue()] * sized(200, 4)}
    ours = "iter(Stream(files).map(decode, workers=2))"
    peers = {"`DataLoader`": "by_loader(files)", "`ThreadPoolExecutor`": "by_executor(files)"}
    one, loader = "one worker", "`DataLoader`"
    beside = {one: {one: ours.replace("=2", "=1")}, loader: {loader: peers[loader]}}
    row = compare(f"{len(names['files'])} JPEGs", ours, peers, names, beside, timed=EPOCH)
    goals = {"1.7x one worker": row.beside[one] >= 1.7}
    goals["no slower than `DataLoader` workers"] = row.beside[loader] >= 1
    return Table("Decoding on two workers", [row], goals=goals)


BENCHMARKS = [on_disk, column_groups, decoding]
