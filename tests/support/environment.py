"""A pytest plugin that fits the run to the frameworks which its environment asks for.

`BRIDGECORE_TEST_FRAMEWORKS` lists them. One that is listed and missing fails the run. With "cuda"
among them, tests/gpu runs too; without it, any GPU is hidden. `BRIDGECORE_TEST_LONG=1` adds the
tests that are marked `long`. "ecosystem" stands for the libraries that users have beside the
frameworks, such as Accelerate and transformers; tox.ini lists them.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[2]
CURRENT = "numpy scipy pandas arrow polars torch tensorflow jax xarray mlx awkward datasets ray"
CURRENT += " ecosystem"
AVAILABLE = os.environ.get("BRIDGECORE_TEST_FRAMEWORKS", CURRENT).split()
ASKED = [name for name in AVAILABLE if name != "ecosystem"]
LONG = os.environ.get("BRIDGECORE_TEST_LONG") == "1"

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
if "cuda" not in ASKED:
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=300)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*frameworks): runs where all of them are asked for")
    config.addinivalue_line("markers", "without(*frameworks): runs where none of them is asked for")
    config.addinivalue_line("markers", "long: runs where BRIDGECORE_TEST_LONG=1")
    config.addinivalue_line("markers", "new_process: starts another Python; tox -e quick skips it")


def pytest_itemcollected(item):
    if "python" in getattr(item, "fixturenames", ()):
        item.add_marker("new_process")


def pytest_ignore_collect(collection_path):
    parts = collection_path.relative_to(ROOT).parts
    if parts[0] == "plugins" and len(parts) > 1 and parts[1] not in ASKED:
        return True
    if parts[:2] == ("tests", "gpu") and "cuda" not in ASKED:
        return True
    return True if not ASKED and parts[0] == "tests" and parts[1:2] not in [(), ("core",)] else None


def pytest_collection_modifyitems(config, items):
    def fits(item):
        needs = {name for mark in item.iter_markers("needs") for name in mark.args}
        without = {name for mark in item.iter_markers("without") for name in mark.args}
        has_time = LONG or not item.get_closest_marker("long")
        return has_time and needs <= set(AVAILABLE) and without.isdisjoint(ASKED)

    config.hook.pytest_deselected(items=[item for item in items if not fits(item)])
    items[:] = filter(fits, items)


@pytest.fixture
def python(tmp_path):
    """Run code in a new interpreter, away from the checkout, and return what it prints."""

    def run(code, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | environment,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run


@pytest.fixture
def sandbox(monkeypatch):
    """Forget the plugins that the test registers."""
    from bridgecore import _convert
    from bridgecore._graph import discovery

    monkeypatch.setattr(discovery, "_graph", discovery.current_graph())
    monkeypatch.setattr(discovery, "_plugins", list(discovery._plugins))
    yield
    _convert.ROUTES.clear()
