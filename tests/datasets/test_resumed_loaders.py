"""The torch dataset resumes under DataLoader workers, and under torchdata's stateful loader."""

import json
from itertools import chain, islice

import pytest

from bridgecore import ArgumentError, BridgeError
from bridgecore.streams import Stream, TableReader
from support.environment import LONG, ROOT
from support.readers import ids, source_of

pytestmark = [
    pytest.mark.needs("torch"),
    pytest.mark.filterwarnings("ignore:.*(fork|DataLoader will create|set_vital)"),
]
stateful = pytest.mark.needs("ecosystem")


class Rows:
    def __len__(self):
        return 31

    def __getitem__(self, index):
        return {"id": index}


def shuffled(kind):
    return TableReader(source_of(kind, 31), 3, shuffle=True, window=8)


SOURCES = {
    "table": lambda: shuffled("memory"),
    "files": lambda: Stream(shuffled("pieces")).map(dict).prefetch(),
    "stream": lambda: shuffled("stream"),
    "rows": lambda: Stream(Rows()).batch(3),
    "function": lambda: lambda: iter(source_of("stream", 31)),
}


def loader(kind, workers, *, is_stateful=False, **options):
    from bridgecore_torch import make_torch_dataset

    if is_stateful:
        from torchdata.stateful_dataloader import StatefulDataLoader as DataLoader
    else:
        from torch.utils.data import DataLoader

    if workers:
        options = {"multiprocessing_context": "fork", "timeout": 120} | options
    return DataLoader(make_torch_dataset(SOURCES[kind]()), None, num_workers=workers, **options)


def listed(batches):
    return [ids(batch) for batch in batches]


@pytest.mark.parametrize("kind", SOURCES)
def test_a_count_of_batches_resumes_workers(kind):
    first, other = loader(kind, 2), loader(kind, 2, persistent_workers=True)
    listed(first), listed(other)
    epoch = listed(first)
    state = json.loads(json.dumps(first.dataset.state_dict(batches_taken=3)))
    with pytest.raises(BridgeError, match="batches_taken=n"):
        first.dataset.state_dict()
    following = first.dataset.state_dict(batches_taken=0)
    other.dataset.load_state_dict(state)
    assert listed(other) == epoch[3:]
    other.dataset.load_state_dict(other.dataset.state_dict(batches_taken=2))
    assert other.dataset.state_dict()["epoch"] == 1
    assert listed(other) == epoch[5:]
    assert other.dataset.state_dict(batches_taken=0) == following
    assert listed(other) == listed(first)
    for workers in (0, 3):
        changed = loader(kind, workers)
        changed.dataset.load_state_dict(state)
        assert sorted(chain(*listed(changed))) == sorted(chain(*epoch[3:]))


@stateful
@pytest.mark.parametrize(
    ("kind", "workers", "persistent"),
    [
        *((kind, 0, False) for kind in SOURCES),
        *((kind, 2, kind in ("table", "stream")) for kind in SOURCES),
    ],
)
def test_a_stateful_loader_resumes_wherever_it_was(kind, workers, persistent):
    def make(state=None):
        made = loader(kind, workers, is_stateful=True, persistent_workers=persistent)
        made.load_state_dict(state or {})
        return made

    current = make()
    _, second, third, fourth = (listed(current) for _ in range(4))
    current = make()
    listed(current)
    for stop in (1, 0, 4, len(second) - 5):
        assert listed(islice(iter(current), stop)) == second[:stop]
        current, second = make(current.state_dict()), second[stop:]
    assert [listed(current), listed(current)] == [[], third]
    assert listed(make(current.state_dict())) == fourth


@stateful
def test_spawned_workers_and_a_count_after_a_stateful_resume():
    first = loader("files", 2, is_stateful=True)
    batches = iter(first)
    next(batches)
    other = loader("files", 2, is_stateful=True, multiprocessing_context="spawn")
    other.load_state_dict(first.state_dict())
    left = listed(batches)
    assert listed(other) == left
    plain = loader("files", 2)
    plain.dataset.load_state_dict(other.dataset.state_dict(batches_taken=2))
    assert listed(plain) == left[2:]
    with pytest.raises(ArgumentError, match="goes to the loader's own"):
        plain.dataset.load_state_dict(other.state_dict())


@stateful
def test_a_stateful_loader_of_other_data_raises():
    first, other = (loader(kind, 2, is_stateful=True) for kind in ("table", "files"))
    other.load_state_dict(first.state_dict())
    with pytest.raises(ArgumentError, match="source is 'table' in the state and 'files' here"):
        iter(other)


@stateful
def test_a_prepared_loader_needs_a_count():
    from accelerate import Accelerator

    prepared, other = Accelerator(cpu=True).prepare(loader("table", 0)), loader("table", 0)
    batches = iter(prepared)
    next(batches)
    with pytest.raises(BridgeError, match="reads ahead of the loop"):
        prepared.dataset.state_dict()
    other.dataset.load_state_dict(prepared.dataset.state_dict(batches_taken=1))
    assert listed(other) == listed(batches)


@stateful
def test_the_trainers_resume_and_a_killed_run_loses_no_row(python):
    cases = ["killed", "loaders", "looks", "lightning", "accelerate", *["trainer"] * LONG]
    path = str(ROOT / "tests" / "datasets" / "resumed.py")
    code = f"import runpy, sys; sys.argv[1:] = {cases}; runpy.run_path({path!r}, None, '__main__')"
    assert [line for line in python(code).splitlines() if line in cases] == cases
