"""The conformance suite catches each kind of fault, says what to change, and goes on."""

import re
import shutil
from pathlib import Path

import pytest

from support.plugin_runs import declare_entry_points, run_pytest

HERE = Path(__file__).parent

# The plugin, the case that must catch it, and what its failure must say.
FAULTS = [
    ("rounding", "values:rounding->numpy", r"extreme int64 values.*\n.*not 9223372036854775807"),
    ("copying", "shares:copying->numpy", r"It copied.\nFix: Declare it with to_"),
    ("sharing", "copies:sharing->numpy", r"shares the source's memory.*\nFix: Declare it with as_"),
    ("careless", "requirements:numpy->careless", r"column-major.\n.*\nFix: Add c_contiguous"),
    ("freezing", "untouched:numpy->freezing", r"The source changed: its flags"),
    ("dangling", "outlives:numpy->dangling", r"(?s)was then dropped.*Fix: Make the result hold"),
    ("hoarding", "leaks:numpy->hoarding", r"leaks its source or its result"),
    ("leaking", "leaks:leaking->numpy", r"leaks \d{3},\d{3} bytes"),
    ("eager", "lazy", r"It imported heavy.\nFix: Import it inside"),
    ("crashing", "requirements:numpy->crashing", r"32 bytes.\n.*crashed.*\nFix: Add aligned\(64\)"),
    ("hanging", "values:hanging->numpy", r"(?s)shape \(\).\nThe process hung.*in hang_on_scalars"),
    ("misspelt", "references", r"broken_plugins.py:\d+\): broken_plugins:no_such_function failed"),
    ("lying", "traits:lying", r"int64 values.*\nIts traits give the dtype 'float32'"),
    ("forgetful", "traits:forgetful", r"Fix: Put what tells them apart into the signature"),
    ("lossy", "values:lossy->numpy#2", r"lets these values become int8.\nFix: Raise LossError"),
    ("narrowing", "protocols:narrowing", r"(?s)Without the plugin.*No such dtype.*Fix: Add its"),
    ("slowing", "protocols:slowing", r"(?s)'copy': False.*cannot share.*an as_ edge"),
    ("garbling", "protocols:garbling", r"With the plugin, the result is wrong: its dtype is int"),
    ("clumsy", "batch:clumsy", r"operation 'row'.*\n.*its shape is \(4, 6\), not \(6,\)"),
    ("hasty", "shortcut:hasty:numpy", r"(?s)'shares': False}, not .*Fix: Return None"),
    ("copying", "convert:copying", r"a copy, against the plan"),
    ("nameless", "columns:nameless", r"came back as \{'0'"),
    ("unsorted", "requirements:tensor.coo->unsorted", r"not sorted.*\nFix: Add canonical"),
    ("halfway", "shares:tensor.coo->halfway", r"only some of its buffers"),
    ("unmakeable", "traits:unmakeable.raw", r"could not be checked.\n.*\nFix: Give natives"),
    ("absent", "references", r"No plugin 'absent' is installed"),
    ("unloadable", "references", r"failed to load \(ZeroDivisionError.*unloadable.py:1"),
]

EAGER = """
import heavy
from bridgecore.plugin import hookimpl

@hookimpl
def bridgecore_register(registry):
    registry.kind("eager", heavy.Array)
"""

SUITES = """
import broken_plugins
from bridgecore.testing import Conformance, Native

def suite(name, **settings):
    if cls := getattr(broken_plugins.PLUGINS.get(name), "cls", None):
        settings["natives"] = {name: Native(make=lambda a: cls(values=a), read=lambda x: x.values)}
    globals()[f"Test_{name}"] = type(f"Test_{name}", (Conformance,), {"plugin": name, **settings})

for name in NAMES:
    suite(name, timeout=1 if name == "hanging" else 60)

class Test_sound(Conformance):
    plugin = "sound"
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One run over the faulty cases, and then over all of the sound plugin's."""
    folder = tmp_path_factory.mktemp("broken")
    shutil.copy(HERE / "broken_plugins.py", folder)
    names = list(dict.fromkeys(name for name, _, _ in FAULTS))
    own = {"eager": "eager", "unloadable": "unloadable"}
    points = {name: f"broken_plugins:{name}" for name in ["sound", *names] if name != "absent"}
    declare_entry_points(folder, points | own)
    (folder / "heavy.py").write_text("class Array: ...")
    (folder / "eager.py").write_text(EAGER)
    (folder / "unloadable.py").write_text("1 / 0")
    (folder / "test_all.py").write_text(f"NAMES = {names}\n{SUITES}")
    cases = [f"test_all.py::Test_{name}::test_conformance[{case}]" for name, case, _ in FAULTS]
    return run_pytest(folder, *cases, "test_all.py::Test_sound")


@pytest.mark.parametrize(("name", "case", "message"), FAULTS, ids=[f[1] for f in FAULTS])
def test_a_fault_is_caught(run, name, case, message):
    failure = run.outcomes[f"Test_{name}", case]
    assert re.search(message, failure or "It passed."), failure
    if "->" in case:
        source, target = re.split("[:#]", case)[1].split("->")
        where = rf"edge from '{source}' to '{target}' \(.*broken_plugins.py:\d+\).*, given \w+"
        assert re.search(where, failure)


def test_a_sound_plugin_passes_with_no_help_after_crashes_and_a_hang(run):
    checks = {case.partition(":")[0] for cls, case in run.outcomes if cls == "Test_sound"}
    assert checks == {"lazy", "references", "traits", "convert", "values", "requirements"} | {
        *("shares", "untouched", "outlives", "leaks", "protocols")
    }
    assert run.failures("Test_sound") == {}


ON_A_DEVICE = """
import os
import pytest
import mock_device
from bridgecore.testing import Conformance, Native

with open("imports", "a") as log:
    print(os.getpid(), file=log)

class TestHelped(Conformance):
    plugin = "mock"
    natives = {
        "mock": Native(
            make=mock_device.Array, read=lambda x: x.hidden, overwrite=lambda x: x.hidden.fill(0)
        )
    }

class TestUnhelped(Conformance):
    plugin = "mock"
    natives = {"mock": Native()}
    marks = {"shares:mockhub->*": pytest.mark.skip(reason="later")}
"""


@pytest.fixture
def on_a_device(tmp_path):
    shutil.copy(HERE / "mock_device.py", tmp_path)
    declare_entry_points(tmp_path, {"mock": "mock_device"})
    (tmp_path / "test_mock.py").write_text(ON_A_DEVICE)
    return lambda *arguments, **environment: run_pytest(tmp_path, *arguments, **environment)


def test_a_kind_that_lives_on_a_device(on_a_device, tmp_path):
    run = on_a_device(MOCK_DEVICES="cuda:0")
    assert {("TestHelped", "copies:numpy->mock"), ("TestHelped", "shares:mockhub->mock")} <= set(
        run.outcomes
    )
    assert run.failures("TestHelped") == {}
    unhelped = run.failures("TestUnhelped")
    assert "Give natives['mock'] an overwrite function" in unhelped["shares:mock->mockhub"]
    assert "later" in unhelped["shares:mockhub->mock"]
    # pytest's process, and one worker for all cases.
    assert len((tmp_path / "imports").read_text().split()) == 2


def test_a_fault_on_a_device(on_a_device):
    run = on_a_device("-k", "shares", MOCK_DEVICES="cuda:0", MOCK_EXPORT_COPIES="1")
    assert "on cuda:0.\nIt copied." in run.failures("TestHelped")["shares:mock->mockhub"]


def test_without_the_device_nothing_passes_in_silence(on_a_device):
    run = on_a_device("test_mock.py::TestHelped", MOCK_DEVICES="")
    assert list(run.failures("TestHelped")) == ["device"]
    assert "lacks their device: mock, mockhub, mock->mock, numpy->mock" in run.output
