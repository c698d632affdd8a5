"""What resuming costs, and a shuffled epoch beside the other libraries that can resume one."""

import json
import os
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bridgecore.streams import Stream, TableReader
from epochs import by_numpy, columns, sliced
from harness import EPOCH, Row, Table, compare, race, sized
from results import epoch

os.environ |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1"}
SIZE = 4096
GROUP = SIZE * sized(30, 1)


def parquet(folder, name, files, group):
    Path(folder, name).mkdir()
    for index in range(files):
        table = pa.table(columns(group, group * index))
        pq.write_table(table, Path(folder, name, f"{index:03}.parquet"), row_group_size=group)
    return Path(folder, name)


def first_batch(source, shuffle, state=None):
    reader = TableReader(source, SIZE, shuffle=shuffle)
    if state:
        reader.load_state_dict(state)
    return next(iter(reader))


def resumed_start():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        sources = {f"a table of {n * GROUP:,} x 8": columns(n * GROUP) for n in (4, 40)}
        for files, group in ((12, GROUP), (sized(120, 13), GROUP), (11, 8 * GROUP)):
            job = f"{files} row groups of {group:,} x 8"
            sources[job] = parquet(folder, f"{files}", files, group)
        for job, source in sources.items():
            for shuffle in (False, True):
                reader = TableReader(source, SIZE, shuffle=shuffle)
                batches = iter(reader)
                next(islice(batches, len(reader) * 9 // 10, None))
                names = {"source": source, "shuffle": shuffle, "state": reader.state_dict()}
                assert np.array_equal(first_batch(**names)["id"], next(batches)["id"])
                del batches
                calls = ("first(source, shuffle, state)", "first(source, shuffle)")
                times = race(*calls, first=first_batch, **names)
                rows.append(Row(f"{job}, {'shuffled' if shuffle else 'in order'}", *times))
    goals = {"at most twice a fresh first batch": all(row.speedup >= 0.5 for row in rows)}
    title = "The first batch after resuming at 90%"
    return Table(title, rows, goals=goals, peer="a fresh first batch", baselines=True)


def taking_states():
    from bridgecore_torch import make_torch_dataset

    def reader(size):
        return TableReader(table, size, shuffle=True)

    table, rows, sizes = columns(GROUP), [], []
    for job, source in {
        "a reader, batches of 64 x 8": reader(64),
        "a reader, batches of 4,096 x 8": reader(SIZE),
        "a stream to torch, batches of 64 x 8": Stream(reader(64)).convert("torch"),
        "a torch dataset, batches of 64 x 8": make_torch_dataset(reader(64)),
    }.items():
        (whole,) = race(EPOCH.format("source"), source=source)
        batches = iter(source)
        next(batches)
        (state,) = race("source.state_dict()", source=source)
        sizes.append(len(json.dumps(source.state_dict())))
        rows.append(Row(job, state, whole / len(source), notes={"JSON": f"{sizes[-1]} bytes"}))
    goals = {"under 4 KiB": max(sizes) < 4096}
    goals["at most one batch's time"] = all(row.speedup >= 1 for row in rows)
    return Table("`state_dict()`", rows, goals=goals, peer="one batch", baselines=True)


def arrays(table):
    return {name: table[name].to_numpy() for name in table.column_names}


def copies(table):
    return {name: np.array(column) for name, column in arrays(table).items()}


def windows(count, size):
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + size] for start in range(0, count, size))


def lance_take(folder):
    import lance

    dataset = lance.dataset(folder / "lance")
    for positions in windows(dataset.count_rows(), 4 * GROUP):
        yield from sliced(by_numpy(arrays(dataset.take(np.sort(positions))), True), SIZE)


def lance_blocks(folder):
    import lance
    from lance.sampler import ShardedBatchSampler

    sampler = ShardedBatchSampler(0, 1, randomize=True)
    for block in sampler(lance.dataset(folder / "lance"), batch_size=GROUP):
        yield from sliced(by_numpy(arrays(block), True), SIZE)


def hugging_face(folder, *, is_iterable):
    import datasets

    dataset = datasets.load_from_disk(folder / "datasets")
    if is_iterable:
        dataset = dataset.to_iterable_dataset(len(dataset) // GROUP).with_format("arrow")
        return map(copies, dataset.shuffle(0, buffer_size=GROUP).iter(SIZE))
    return map(copies, dataset.shuffle(0, keep_in_memory=True).with_format("arrow").iter(SIZE))


def unpacked(records):
    rows = np.frombuffer(b"".join(records), RECORD)
    return {name: rows[name].copy() for name in RECORD.names}


def with_grain(folder):
    import grain

    source = grain.sources.ArrayRecordDataSource(str(folder / "grain"))
    dataset = grain.MapDataset.source(source).shuffle(0).batch(SIZE, batch_fn=unpacked)
    return iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))


def with_litdata(folder):
    import litdata

    # Its iterator starts anew whenever `iter` is called on it.
    records = (record for record in litdata.StreamingDataset(str(folder / "litdata"), shuffle=True))
    while batch := [*islice(records, SIZE)]:
        yield unpacked(batch)


RECORD = np.dtype([(name, column.dtype) for name, column in columns(1).items()])


def write_tables(folder, table):
    import lance

    import datasets

    datasets.disable_progress_bars()
    pq.write_table(table, folder / "parquet", row_group_size=GROUP)
    lance.write_dataset(table, folder / "lance")
    datasets.Dataset(table).save_to_disk(folder / "datasets")


def write_records(folder, table):
    """A packed row is the sample that Grain and LitData decode fastest."""
    from array_record.python.array_record_module import ArrayRecordWriter
    from litdata.streaming import Cache

    writer = ArrayRecordWriter(str(folder / "grain"), "group_size:1,uncompressed")
    cache = Cache(str(folder / "litdata"), chunk_size=GROUP)
    for index, row in enumerate(np.rec.fromarrays([*arrays(table).values()], RECORD)):
        writer.write(record := row.tobytes())
        cache[index] = record
    writer.close()
    cache.done()
    cache.merge()


OURS = "TableReader(folder / 'parquet', SIZE, shuffle=True)"
PEERS = {
    "Lance, `take`": "lance_take(folder)",
    "datasets, iterable": "hugging_face(folder, is_iterable=True)",
    "datasets, indexed": "hugging_face(folder, is_iterable=False)",
    "Grain": "with_grain(folder)",
    "LitData": "with_litdata(folder)",
}
UNMIXED = {"Lance, within one block at a time": {"sampler": "lance_blocks(folder)"}}


def resumable_epoch():
    rows, peers = [], PEERS
    for groups in (1, sized(20, 2)):
        with tempfile.TemporaryDirectory() as name:
            folder, table = Path(name), pa.table(columns(groups * GROUP))
            write_tables(folder, table)
            if peers is PEERS:
                write_records(folder, table)
            names = globals() | {"folder": folder}
            job = f"{len(table):,} x 8"
            rows.append(row := compare(job, OURS, peers, names, UNMIXED, epoch(True), EPOCH))
            # The others take seconds for each million rows.
            fastest = sorted(PEERS.keys() & row.tried.keys(), key=row.tried.get)[:2]
            peers = {name: PEERS[name] for name in fastest}
    remark = (
        "Each library reads its own format. Lance's sampler shuffles only blocks, so NumPy "
        "shuffles within each: that neither mixes sorted data nor has a state."
    )
    return Table("A shuffled epoch that can resume", rows, target=2, remark=remark)


BENCHMARKS = [resumed_start, taking_states, resumable_epoch]
