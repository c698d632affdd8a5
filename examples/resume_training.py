"""A run trains from Parquet, is killed in mid-epoch, resumes, and ends as an unbroken run does."""

import multiprocessing
import os
import signal
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits

from bridgecore.streams import Stream, TableReader

EPOCHS, SAVE_EVERY, KILLED_AT = 4, 10, 67


def train(data, checkpoint, killed_at=None):
    """Train from the checkpoint, if there is one, and leave the final weights in it."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    reader = TableReader(data, 64, shuffle=True, dtype="float32")
    batches = Stream(reader).convert("torch").prefetch()
    parts = {"model": model, "optimizer": optimizer, "batches": batches}

    def save():
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states | {"step": step}, new := checkpoint.with_suffix(".new"))
        new.replace(checkpoint)  # A run that is killed while it writes keeps its last checkpoint.

    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]
        print(f"Resumed at step {step}, in epoch {saved['batches']['epoch']}.")
    for _ in range(batches.state_dict()["epoch"], EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["pixels"]), batch["digit"]).backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0:
                save()
            if step == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)
    save()


def main(folder):
    digits = load_digits()
    pixels = pa.FixedSizeListArray.from_arrays(digits.data.ravel() / 16, 64)
    # The file is sorted by its label. Each shuffled batch still draws on ten row groups.
    table = pa.table({"pixels": pixels, "digit": digits.target}).sort_by("digit")
    data, broken, unbroken = (folder / name for name in ("digits.parquet", "a.pt", "b.pt"))
    pq.write_table(table, data, row_group_size=100)

    run = multiprocessing.get_context("spawn").Process(target=train, args=(data, broken, KILLED_AT))
    run.start()
    run.join()
    print(f"The first run ended by {signal.Signals(-run.exitcode).name} at step {KILLED_AT}.")
    train(data, broken)
    train(data, unbroken)

    one, other = (torch.load(path)["model"] for path in (broken, unbroken))
    assert all(torch.equal(one[name], other[name]) for name in one)
    print("Its weights are identical to those of an unbroken run.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
