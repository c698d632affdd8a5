"""A run of Lightning that stops and resumes trains on the batches of an unbroken one."""

import json
import random
from functools import cache
from types import SimpleNamespace

import pytest

from bridgecore import ArgumentError, LossError
from bridgecore.streams import TableReader
from support.environment import ROOT

pytestmark = [pytest.mark.needs("torch", "ecosystem"), pytest.mark.filterwarnings("ignore")]
SAVES = {
    "step": {"every_n_train_steps": 1},
    "epoch": {"save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False},
    "exception": {"save_on_exception": True},
}
DEFAULTS = {
    "package": "lightning",
    "loader": "plain",
    "workers": 0,
    "rows": 10,
    "is_stream": False,
    "save": "step",
    "validates": False,
    "limit": None,
    "by_steps": False,
    "sets_epoch": None,
}


class StoppedError(Exception):
    pass


def loader_of(run):
    from torch.utils.data import DataLoader, IterableDataset
    from torchdata.stateful_dataloader import StatefulDataLoader

    from bridgecore_torch import make_torch_dataset

    table = {"id": range(run.rows)}
    dataset = make_torch_dataset(TableReader([table] if run.is_stream else table, 2, shuffle=True))

    class Outer(IterableDataset):
        state_dict, load_state_dict = dataset.state_dict, dataset.load_state_dict

        def __iter__(self):
            return iter(dataset)

    class Sized(Outer):
        def __len__(self):
            return len(dataset)

    options = {"batch_size": None, "num_workers": run.workers}
    options["multiprocessing_context"] = "fork" if run.workers else None
    return dataset, {
        "plain": lambda: DataLoader(dataset, **options),
        "stateful": lambda: StatefulDataLoader(dataset, **options),
        "bare": lambda: dataset,
        "beside another": lambda: [DataLoader(dataset, **options), DataLoader(range(8))],
        "inside another": lambda: DataLoader(Sized(), **options),
        "stateful, inside another": lambda: StatefulDataLoader(Sized(), **options),
        "stateful, without len": lambda: StatefulDataLoader(Outer(), **options),
    }[run.loader]()


@cache
def module_class(package, validates):
    import torch

    class Module(__import__(package).LightningModule):
        def __init__(self, run, stop):
            super().__init__()
            self.layer, self.run, self.left, self.steps = torch.nn.Linear(1, 1), run, stop, []

        def train_dataloader(self):
            self.dataset, loader = loader_of(self.run)
            if self.run.sets_epoch == "on reload":
                self.dataset.set_epoch(self.current_epoch)
            return loader

        def on_train_epoch_start(self):
            if self.run.sets_epoch == "on start":
                self.dataset.set_epoch(self.current_epoch)

        def training_step(self, batch, index):
            if not self.left:
                raise StoppedError
            self.left -= 1
            rows = (batch[0] if isinstance(batch, list) else batch)["id"].tolist()
            self.steps.append((self.current_epoch, index, rows))
            return self.layer(torch.ones(1)).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def on_save_checkpoint(self, checkpoint):
            checkpoint["steps"] = [*self.steps]

        def on_load_checkpoint(self, checkpoint):
            self.steps = checkpoint["steps"]

    class Validated(Module):
        def val_dataloader(self):
            return torch.utils.data.DataLoader([1.0])

        def validation_step(self, batch):
            pass

    return Validated if validates else Module


def fit(folder, stop=-1, **options):
    """Return each step's epoch, index and rows, those before the folder's checkpoint included."""
    run = SimpleNamespace(**DEFAULTS | options)
    package = __import__(run.package)
    callbacks = getattr(package, "pytorch", package).callbacks
    trainer = package.Trainer(
        accelerator="cpu",
        callbacks=callbacks.ModelCheckpoint(
            folder, "last", enable_version_counter=False, **SAVES[run.save]
        ),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        limit_train_batches=run.limit,
        reload_dataloaders_every_n_epochs=int(run.sets_epoch == "on reload"),
        **{"max_steps": 4 * (run.limit or 5)} if run.by_steps else {"max_epochs": 4},
    )
    module = module_class(run.package, run.validates or run.save == "validation")(run, stop)
    path = folder / "last.ckpt"
    try:
        trainer.fit(module, ckpt_path=path if path.exists() else None)
    except StoppedError:
        assert stop >= 0
    return module.steps


def unbroken(limit=None, is_stream=False, **_):
    table = {"id": range(10)}
    reader = TableReader([table] if is_stream else table, 2, shuffle=True)
    epochs = [[batch["id"].tolist() for batch in reader][:limit] for _ in range(4)]
    return [(n, index, rows) for n, epoch in enumerate(epochs) for index, rows in enumerate(epoch)]


@pytest.mark.parametrize("seed", range(24))
def test_any_run_resumes_exactly(seed, tmp_path):
    choice = random.Random(seed).choice
    options = {
        "package": choice(["lightning", "pytorch_lightning"]),
        "loader": ["plain", "stateful", "bare"][seed % 3],
        "is_stream": seed % 2,
        "save": choice(["step", *SAVES]),
        "validates": choice([False, True]),
        "limit": choice([None, None, 3]),
        "by_steps": choice([False, False, True]),
        "sets_epoch": choice([None, None, "on start", "on reload"]),
    }
    last = options["limit"] or 5
    for stop in (choice([last, 1]), choice([last, last + 1]), choice([last, 2]), -1):
        steps = fit(tmp_path, stop, workers=choice([0, 0, 0, 2]), **options)
    assert steps == unbroken(**options)


@pytest.mark.parametrize("loader", ["plain", "stateful", "stateful, inside another"])
@pytest.mark.parametrize("limit", [None, 3])
def test_resumes_at_last_batches_add_no_epoch(loader, limit, tmp_path):
    options = {"loader": loader, "limit": limit, "is_stream": "inside" not in loader}
    for stop in (limit or 5, limit or 5, 1, -1):
        steps = fit(tmp_path, stop, **options)
    assert steps == unbroken(**options)


@pytest.mark.parametrize(
    ("loader", "stop"), [("inside another", 2), ("stateful, without len", 2), ("beside another", 6)]
)
def test_an_unknown_place_raises(loader, stop, tmp_path):
    fit(tmp_path, stop, loader=loader)
    with pytest.raises(LossError, match=f"resumes {stop} batches into epoch 0"):
        fit(tmp_path, loader=loader)


@pytest.mark.parametrize("loader", ["inside another", "stateful, without len"])
def test_any_loader_resumes_between_epochs(loader, tmp_path):
    fit(tmp_path, 7, loader=loader, save="epoch")
    assert fit(tmp_path, loader=loader, save="epoch") == unbroken()


def test_a_loader_beside_another_resumes(tmp_path):
    fit(tmp_path, 3, loader="beside another")
    assert fit(tmp_path, 2, loader="beside another") == unbroken()[:5]


def test_other_data_raises_unless_an_epoch_is_set(tmp_path):
    fit(tmp_path, 2)
    with pytest.raises(ArgumentError, match="rows is 10 in the state and 12 here"):
        fit(tmp_path, rows=12)
    first = next(iter(TableReader({"id": range(12)}, 2, shuffle=True)))["id"].tolist()
    assert fit(tmp_path, 1, rows=12, sets_epoch="on reload")[-1] == (0, 2, first)


def test_a_run_that_is_extended_goes_on_within_its_epoch(tmp_path):
    import lightning

    run, path = SimpleNamespace(**DEFAULTS), tmp_path / "end.ckpt"
    for steps in (2, 10):
        module = module_class("lightning", False)(run, -1)
        trainer = lightning.Trainer(
            accelerator="cpu", max_steps=steps, logger=False, enable_checkpointing=False
        )
        trainer.fit(module, ckpt_path=path if path.exists() else None)
        trainer.save_checkpoint(path)
    assert [rows for *_, rows in module.steps] == [rows for *_, rows in unbroken()[:10]]


def test_a_stored_place_resumes_and_a_newer_one_raises(tmp_path):
    import torch

    stored = json.loads((ROOT / "tests/stored/states/lightning1.json").read_text())
    fit(tmp_path, 7)
    checkpoint = torch.load(tmp_path / "last.ckpt")
    counts = checkpoint["loops"]["fit_loop"]["epoch_progress"]["total"]
    assert counts["bridgecore"] == stored
    counts["bridgecore"] = stored | {"version": 2}
    torch.save(checkpoint, tmp_path / "last.ckpt")
    with pytest.raises(LossError, match="does not tell"):
        fit(tmp_path)
    counts["bridgecore"] = stored
    torch.save(checkpoint, tmp_path / "last.ckpt")
    assert fit(tmp_path) == unbroken()


def test_the_tuner_finds_its_own_callback(tmp_path):
    import lightning
    from lightning.pytorch.tuner import Tuner

    module = module_class("lightning", False)(SimpleNamespace(**DEFAULTS), -1)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, logger=False, default_root_dir=tmp_path
    )
    module.lr, module.steps = 0.1, []
    Tuner(trainer).lr_find(module, num_training=3)
    trainer.fit(module)
    assert sorted(row for *_, rows in module.steps for row in rows) == [*range(10)]
