"""Trains, stops and resumes under the real trainers. test_resumed_loaders.py starts it.

Each run is a fork of this process, or several that are gloo ranks on loopback. A run appends the
rows of each step to a file, so that they are known however it ends.
"""

import json
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import time
from datetime import timedelta
from itertools import chain
from operator import itemgetter
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from bridgecore import ArgumentError, LossError
from bridgecore.streams import Stream, TableReader
from bridgecore_torch import make_torch_dataset

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.readers import ids, write

PAGE = (Path(__file__).parents[2] / "docs" / "resuming.md").read_text(encoding="utf-8")
SETUP, *BLOCKS = re.findall(r"^~~~python\n(.*?)^~~~", PAGE, re.S | re.M)
NAMES = ("DataLoader", "StatefulDataLoader", "Lightning", "Accelerate")
RECIPES = dict(zip(NAMES, BLOCKS, strict=True))
ROWS, STEPS = 101, 13


def start(function, ranks, *arguments):
    """Start a run, as torchrun does. Each rank leads a process group, with its workers."""
    store = Path(tempfile.mkdtemp(dir="."), "store").resolve()

    def rank_of(rank):
        os.setpgrp()
        if ranks > 1:
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks}
            place |= {"LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}
            os.environ |= {name: str(value) for name, value in place.items()}
            wait = timedelta(seconds=300)
            distributed.init_process_group("gloo", f"file://{store}", wait, ranks, rank)
        try:
            function(*arguments)
        except (ArgumentError, LossError) as error:
            Path("refusal").write_text(str(error))

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=rank_of, args=[rank]) for rank in range(ranks)]
    for process in processes:
        process.start()
    return processes


def kill(processes):
    for process in processes:
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def run(function, ranks, *arguments):
    """Return the rows of each step, of all ranks together."""
    processes = start(function, ranks, *arguments)
    try:
        for process in processes:
            process.join(600)
            assert process.exitcode == 0
    finally:
        kill(processes)
    paths = sorted(Path().glob("rows*"))
    logs = [[*map(json.loads, path.read_text().splitlines())] for path in paths]
    for path in paths:
        path.unlink()
    return [[*chain(*step)] for step in zip(*logs, strict=True)]


def in_new_folder():
    os.chdir(tempfile.mkdtemp(dir=HOME))


def recipe(code, stop):
    """Run code that goes on from the docs' first lines, and leave it as step `stop` begins."""
    names, steps = {"__name__": "recipe"}, 0
    exec(SETUP, names)
    forward = names["Model"].forward

    def noting(self, id, x, valid):
        nonlocal steps
        if distributed.is_initialized():
            distributed.barrier()  # As a step of DistributedDataParallel does.
        if steps == stop:
            sys.exit()
        steps += 1
        with open(f"rows{os.environ.get('RANK', 0)}", "a") as file:
            print(id[valid].tolist(), file=file)
        return forward(self, id, x, valid)

    names["Model"].forward = noting
    exec(code, names | {"itemgetter": itemgetter, "Stream": Stream})


def unbroken():
    reader = TableReader({"id": range(ROWS)}, 8, shuffle=True)
    return [ids(batch) for _ in range(3) for batch in reader]


def check_exact(code, *stops, ranks=1, expected=None):
    """Stop after each of these counts of steps, and then run to the end."""
    in_new_folder()
    steps = [*chain.from_iterable(run(recipe, ranks, code, stop) for stop in (*stops, None))]
    assert steps == (expected or unbroken()), (code, stops, len(steps))


def check_elastic(code, *legs):
    """Each leg is a count of ranks and of steps."""
    in_new_folder()
    rows = [*chain(*chain.from_iterable(run(recipe, ranks, code, stop) for ranks, stop in legs))]
    epochs = [sorted(rows[at : at + ROWS]) for at in range(0, len(rows), ROWS)]
    assert epochs == [[*range(ROWS)]] * 3, (code, legs, len(rows))


def changed(code, *pairs):
    for old, new in pairs:
        assert old in code, old
        code = code.replace(old, new)
    return code


NO_WORKERS = ("num_workers=2", "num_workers=0")
RANK = "import os; RANK = int(os.environ.get('RANK', 0))\n"
SAVES_ON_RANK_0 = ("torch.save(", "RANK or torch.save(")


def loaders():
    for name in ("DataLoader", "StatefulDataLoader"):
        check_exact(RECIPES[name], 16, 10)
    code = RANK + changed(RECIPES["StatefulDataLoader"], SAVES_ON_RANK_0)
    check_elastic(code, (2, 3), (3, 1), (1, None))


def looks():
    """Rank 0 looks at a sample alone, and its state still fits rank 1. Others are refused."""
    for source in ("table", "[table]"):
        reader = f"TableReader({source}, 8, shuffle=True, last_batch='pad')"
        made = f"dataset = make_torch_dataset({reader})"
        look = "RANK or Path('state.pt').exists() or next(iter(dataset))"
        code = changed(RECIPES["DataLoader"], NO_WORKERS, SAVES_ON_RANK_0)
        check_elastic(f"{RANK}{made}\n{look}\n{code}", (2, 3), (2, None))
    in_new_folder()
    run(recipe, 2, f"{RANK}{made}\n{code}", 3)
    run(recipe, 1, f"{RANK}{made}\n{code}", None)
    assert "a reader of a stream cannot resume on 1" in Path("refusal").read_text()
    in_new_folder()
    made = "dataset = make_torch_dataset(TableReader(table, 8, seed=RANK, **OPTIONS))"
    code = f"{RANK}OPTIONS = dict(shuffle=True, last_batch='pad')\n{made}\n{code}"
    run(recipe, 2, code, 3)
    run(recipe, 1, code, None)
    assert "had different seeds" in Path("refusal").read_text()
    run(recipe, 2, "for _ in range(101): next(iter(dataset))", None)
    assert "100 passes in a row" in Path("refusal").read_text()


def lightning():
    import lightning  # noqa: F401  Each fork would import it.

    code = changed(
        RECIPES["Lightning"], ("logger=False", "logger=False, enable_progress_bar=False")
    )
    check_exact(code, 4, 9, 3, 10)
    loader = "DataLoader(dataset, batch_size=None, num_workers=2)"
    bare = "Stream(TableReader(table, 8, shuffle=True, last_batch='pad')).convert('torch')"
    in_new_folder()
    steps = run(recipe, 1, changed(code, (loader, bare)), STEPS)
    assert not run(recipe, 1, changed(code, (loader, bare)), None)
    assert "make_torch_dataset" in Path("refusal").read_text()
    steps += run(recipe, 1, changed(code, (loader, f"make_torch_dataset({bare})")), None)
    assert steps == unbroken()
    launched = "plugins=[lightning.fabric.plugins.environments.TorchElasticEnvironment()]"
    devices = "devices=int(os.environ.get('WORLD_SIZE', 1))"
    ranks = f"{devices}, **dict(strategy='ddp', {launched}) if 'RANK' in os.environ else {{}})"
    code = "import os\n" + changed(code, ("bar=False)", f"bar=False, {ranks}"), NO_WORKERS)
    check_elastic(code, (1, 9), (2, 1), (3, 3), (1, None))
    stateful = changed(code, ("return DataLoader", "return StatefulDataLoader"))
    check_elastic(changed(stateful, ("workers=0", "workers=2")), (2, 3), (1, None))
    seeded = "TableReader(table, 8, shuffle=True, seed=RANK, last_batch='pad')"
    code = f"{RANK}dataset = make_torch_dataset({seeded})\n{code}"
    check_elastic(code, (2, 3), (2, None))
    in_new_folder()
    run(recipe, 2, code, 3)
    assert not run(recipe, 1, code, None)
    assert "had different seeds" in Path("refusal").read_text()


def accelerate():
    import accelerate  # noqa: F401

    code = RECIPES["Accelerate"]
    check_elastic(code, (2, 9), (1, None))
    stateful = "dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True)"
    code = "from accelerate import DataLoaderConfiguration\n" + changed(
        code,
        ("cpu=True", f"cpu=True, {stateful}"),
        ("accelerator.register_for_checkpointing(loader)", "loader = accelerator.prepare(loader)"),
        ("str(epoch)", "str(epoch + loader.end_of_dataloader)"),
    )
    check_exact(code, 16, 10)
    code = changed(code, NO_WORKERS)
    check_exact(code, 13, 3)
    in_new_folder()
    run(recipe, 2, code, None)
    assert "register_for_checkpointing" in Path("refusal").read_text()
    code = changed(
        code,
        ("dataloader=True", "dataloader=True, dispatch_batches=False"),
        ("batch_size=None", "batch_size=1, collate_fn=itemgetter(0)"),
    )
    in_new_folder()
    assert not run(recipe, 2, code, None)
    assert "register_for_checkpointing" in Path("refusal").read_text()


def trainer():
    from transformers import Trainer  # noqa: F401

    code = """if True:
        from transformers import Trainer, TrainingArguments
        arguments = TrainingArguments(
            "output", per_device_train_batch_size=1, num_train_epochs=3, use_cpu=True,
            report_to=[], save_steps=16, disable_tqdm=True,
        )
        trainer = Trainer(Model(3, 1), arguments, itemgetter(0), train_dataset=dataset)
        trainer.train(resume_from_checkpoint=Path("output/checkpoint-16").exists())
    """
    check_exact(code, 16)
    stream = "dataset = make_torch_dataset(TableReader([table], 8, last_batch='pad'))\n"
    code = stream + changed(code, ("num_train_epochs=3", "max_steps=30"))
    in_new_folder()
    run(recipe, 1, code, 16)
    assert not run(recipe, 1, code, None)
    assert "ignore_data_skip=True" in Path("refusal").read_text()
    assert (
        len(run(recipe, 1, changed(code, ("use_cpu", "ignore_data_skip=True, use_cpu")), None))
        == 14
    )


def train_until_killed(workers):
    """Rank 0 saves every third step, with all rows that the ranks have trained on until then."""
    dataset = make_torch_dataset(TableReader("data.parquet", 4, shuffle=True, last_batch="pad"))
    saved = json.loads(Path("saved").read_text())
    if saved["state"]:
        dataset.load_state_dict(saved["state"])
    is_alone = not distributed.is_initialized()

    def save(**state):
        if is_alone or not distributed.get_rank():
            Path("new").write_text(json.dumps(saved | state))
            Path("new").replace("saved")

    for taken, batch in enumerate(DataLoader(dataset, None, num_workers=workers), start=1):
        rows = [ids(batch)] * (1 if is_alone else distributed.get_world_size())
        if not is_alone:
            distributed.all_gather_object(rows, rows[0])
        saved["rows"] += chain(*rows)
        if taken % 3 == 0:
            save(state=dataset.state_dict(batches_taken=taken))
        while len(saved["rows"]) >= int(Path("due").read_text()):
            Path("reached").touch()
            time.sleep(0.01)
    save()


def killed():
    chance, total = random.Random(0), 1000
    for resumed_on in (1, 3):
        in_new_folder()
        write(Path("data.parquet"), {"row_group_size": 37}, id=range(total))
        Path("saved").write_text(json.dumps({"state": None, "rows": []}))
        dues = sorted(chance.sample(range(50, total - 50, 50), 3))
        for ranks, due in zip((2, 2, resumed_on), dues, strict=True):
            Path("due").write_text(str(due + chance.randrange(24)))
            processes = start(train_until_killed, ranks, chance.randrange(3))
            while not Path("reached").exists() and all(each.is_alive() for each in processes):
                time.sleep(0.01)
            kill(processes)
            assert -signal.SIGKILL in [each.exitcode for each in processes]
            Path("reached").unlink()
            assert 0 < len(json.loads(Path("saved").read_text())["rows"]) < total
        Path("due").write_text(str(total + 1))
        run(train_until_killed, resumed_on, 2)
        assert sorted(json.loads(Path("saved").read_text())["rows"]) == [*range(total)]


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    torch.set_num_threads(1)
    HOME = Path.cwd()
    list(StatefulDataLoader(make_torch_dataset(TableReader({"id": [0]}, 1)), None))
    for case in sys.argv[1:]:
        globals()[case]()
        print(case)
