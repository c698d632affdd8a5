"""The states that earlier versions wrote load, and give the batches that they had left."""

import json

import pytest

from bridgecore_streams.place import VERSION
from stored.write_states import HERE, SOURCES, first_batches, written

NAMES = [pytest.param(n, marks=pytest.mark.needs(*["arrow"] * (n == "parquet"))) for n in SOURCES]


def stored(version):
    return json.loads((HERE / "states" / f"version{version}.json").read_text())


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_state_resumes(version, name):
    source, entry = SOURCES[name](None), stored(version)[name]
    source.load_state_dict(entry["state"])
    assert first_batches(source) == entry["batches"]


@pytest.mark.parametrize("name", NAMES)
def test_the_latest_version_is_what_is_written_today(name):
    assert written(SOURCES[name]) == stored(VERSION)[name]
