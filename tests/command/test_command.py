"""`matrix`, `explain` and `graph`, and the command line itself."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pluggy
import pytest

import bridgecore
import bridgecore_command
from bridgecore import convert, explain, register
from bridgecore.plugin import c_contiguous, hookimpl
from support.environment import ASKED
from support.installed import install


def verdicts(result):
    return {(pair["source"], pair["target"]): pair["verdict"] for pair in result.json()["pairs"]}


@pytest.mark.parametrize("flags", [(), ("--readonly",), ("--copy",)], ids=str)
def test_the_matrix_tells_what_memory_does(command, flags):
    names = [name for name in ASKED if name not in ("scipy", "mlx", "datasets", "ray")]
    found = verdicts(command("matrix", *names, *flags, "--json"))
    assert len(found) == len(names) * (len(names) - 1)
    for (source, target), verdict in found.items():
        memory = convert(np.ones(64, "f4"), "tensor", copy=True)
        value = convert(memory, source, copy=False)
        result = convert(value, target, **{flag[2:]: True for flag in flags})
        shared = np.shares_memory(convert(result, "numpy", copy=False), np.asarray(memory))
        assert shared is (verdict != "copies"), (source, target)
        if target == "numpy":
            assert result.flags.writeable is (verdict != "read-only view"), source


def test_a_third_party_s_plugins_show_up(site):
    site.add("acme", facts="constant=True, writable=False", plugin="print('noise')")
    site.add("absent", framework=None)
    site.add("gpu", facts="devices=tuple")
    result = site.run("matrix", "numpy", "acme", "absent", "gpu", "--json")
    assert verdicts(result) == {("numpy", "acme"): "copies", ("acme", "numpy"): "read-only view"}
    assert list(result.json()["left_out"]) == ["absent", "gpu"]
    assert '"acme"' in site.run("graph").out


@pytest.mark.usefixtures("sandbox")
def test_a_plugin_that_is_only_a_source(command):
    @hookimpl
    def bridgecore_register(registry):
        registry.kind("camera", type("Frame", (), {}), role="source", traits=print)
        registry.as_("camera", "numpy", print, requires=[c_contiguous])

    register(SimpleNamespace(bridgecore_register=bridgecore_register))
    found = verdicts(command("matrix", "camera", "numpy", "--json"))
    assert found == {("camera", "numpy"): "shares"}
    assert "copy=True" in command("explain", "camera", "numpy", "--copy").out
    assert "may copy" in command("explain", "foreign.array", "numpy").out


def test_explain_prints_the_plan(command):
    result = command("explain", "numpy", "tensor", "--dtype=i2", "--to-dtype=f8", "--shape=3x5")
    plan = explain(np.ones((3, 5), "i2"), "tensor", dtype="f8")
    assert (result.status, result.out) == (0, f"{plan}\n")
    facts = command("explain", "numpy", "tensor", "--copy", "--shape", "(10,)", "--json").json()
    assert (facts["zero_copy"], facts["bytes_copied"]) == (False, 40)
    assert facts["steps"][0]["reason"] == "copy=True"


@pytest.mark.needs("torch", "scipy", "pandas", "arrow", "tensorflow")
@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("torch tf --readonly", "torch to tensorflow: shares"),
        ("torch numpy --dtype bfloat16 --shape 8", "torch to numpy: copies 32 bytes"),
        ("scipy.csr_matrix torch --layout coo", "scipy.csr_matrix to torch.coo: copies"),
        ("pandas pyarrow --shape 4,2", "pandas.frame to arrow.table"),
        ("pandas arrow", "pandas.series to arrow.array: shares"),
        ("numpy torch --shape=", "numpy to torch: shares"),
        ("numpy torch --shape 0,3", "numpy to torch: shares"),
        ("dlpack torch --readonly", "dlpack to torch: shares"),
    ],
)
def test_explain_takes_any_kind(command, line, title):
    assert command("explain", *line.split()).out.startswith(title)


def test_a_refusal_is_status_1(command):
    line = ("numpy", "tensor", "--no-copy", "--to-dtype", "int8")
    result = command("explain", *line)
    assert (result.status, result.out) == (1, "")
    assert "cannot share" in result.err
    result = command("explain", *line, "--json")
    assert (result.status, result.json()["error"]) == (1, "CopyRequiredError")
    assert set(verdicts(command("matrix", *line, "--json")).values()) == {"refused"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("docter", "invalid choice"),
        ("doctor nothing", "'nothing' is not a plugin"),
        ("doctor --timeout nan", "seconds"),
        ("doctor --timeout 0", "seconds"),
        ("explain numpy", "TARGET"),
        ("explain nunpy numpy", "Did you mean 'numpy'?"),
        ("explain numpy python", "not a target"),
        ("explain numpy numpy --dtype flaot32", "Did you mean 'float32'?"),
        ("explain numpy numpy --device ?", "not a device"),
        ("explain numpy numpy --shape 2,-1", "expected a shape"),
        ("explain numpy numpy --shape 99999,99999", "at most"),
        ("matrix --to-dtype text", "not a numeric dtype"),
        ("graph nothing", "not a target"),
        ("graph --json --format dot", "not allowed"),
    ],
)
def test_bad_arguments(command, line, message):
    result = command(*line.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


@pytest.mark.parametrize("argument", ["graph", "--help"])
def test_a_closed_pipe_is_quiet(argument):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "bridgecore", argument]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, timeout=600)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_graph_imports_no_framework(python):
    code = """
        import sys
        from bridgecore_command import main
        main(["graph", "--kinds"])
        print("numpy" in sys.modules)
    """
    assert python(code).endswith("False")


def test_every_kind_is_drawn_on_request(command):
    few, every = (command("graph", *flags, "--json").json() for flags in ([], ["--kinds"]))
    assert len(few["nodes"]) < len(every["nodes"])
    assert {"name": "numpy", "hub": True} in every["nodes"]
    copy = {"source": "python", "target": "numpy", "shares": False, "both_ways": False}
    assert copy in every["links"]


def test_names_stay_text_in_pictures(site):
    name = 'a"] --> <b>&lt;`x` \\'
    site.add("end")
    source = """
        from bridgecore.plugin import hookimpl
        @hookimpl
        def bridgecore_register(registry):
            registry.stream("acme:Feed")
    """
    install(site.folder, name, source, module="odd")
    labels = []
    for line in site.run("graph").out.splitlines()[1:]:
        match = re.fullmatch(r'  n\d+(?:\(?\["([\w .:#;]+)"\]\)?| <?-\.?-> n\d+)', line)
        labels.append(re.sub(r"#(\d+);", lambda code: chr(int(code[1])), match[1] or ""))
    assert {name, "end"} <= set(labels)
    dot = site.run("graph", "--format", "dot").out
    assert r'[label="a\"] --> <b>&amp;lt;`x` \\", shape=box]' in dot
    assert '[label="end", shape=box]' in dot


def test_the_core_alone(tmp_path):
    for package in (bridgecore, bridgecore_command, pluggy):
        (tmp_path / package.__name__).symlink_to(package.__path__[0])

    def run(*arguments):
        line = [sys.executable, "-E", "-S", "-m", "bridgecore", *arguments]
        done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, timeout=600)
        return done.returncode, 'pip install "bridgecore[numpy]"' in done.stdout + done.stderr

    assert run("doctor") == run("matrix") == (0, True)
    assert run("graph") == (0, False)
    assert run("explain", "numpy", "tensor") == (2, True)
    assert run("explain", "tensor", "tensor") == (2, True)
