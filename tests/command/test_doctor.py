"""The doctor, on plugins that are really installed and really fail."""

import numpy as np
import pytest

from support.environment import ASKED
from support.installed import install

CRASH = "import os, signal; os.kill(os.getpid(), signal.SIGKILL)"
STREAMS = """
    from bridgecore.plugin import hookimpl
    @hookimpl
    def bridgecore_register(registry):
        registry.stream("{}")
"""


def findings(result):
    return {finding["plugin"]: finding for finding in result.json()["plugins"]}


def test_the_installed_plugins_are_sound(command):
    names = [name for name in ASKED if name not in ("datasets", "ray")]  # They make no arrays.
    result = command("doctor", "--json", *names)
    found = findings(result)
    assert (result.status, result.json()["ok"]) == (0, True)
    assert {name: f["round_trip"] for name, f in found.items()} == dict.fromkeys(
        names, "float32 on cpu"
    )
    assert all(f["framework_version"] and "cpu" in f["devices"] for f in found.values())
    assert found["numpy"]["framework_version"] == np.__version__


def test_what_is_only_missing_is_not_broken(site):
    site.add("acme", framework="print('hello')", plugin="print('{')")
    site.add("absent", framework=None)
    site.add("gpu", facts="devices=tuple")
    install(site.folder, "feed", STREAMS.format("queue:Queue"))
    install(site.folder, "nofeed", STREAMS.format("nowhere.data:Dataset"))
    result = site.run("doctor", "acme", "absent", "gpu", "feed", "nofeed", "--json")
    found = findings(result)
    assert result.status == 0
    assert {name: f["status"] for name, f in found.items()} == {
        "acme": "ok",
        "absent": "no framework",
        "gpu": "no device",
        "feed": "ok",
        "nofeed": "no framework",
    }
    assert (found["acme"]["version"], found["acme"]["framework_version"]) == ("1.2", "7.0")
    assert found["acme"]["round_trip"] == "float32 on cpu"
    assert "'nowhere'" in found["nofeed"]["fix"]


def test_a_framework_that_lives_only_on_a_device(site):
    source = """
        from bridgecore.plugin import Traits, hookimpl
        class Array(list):
            pass
        @hookimpl
        def bridgecore_register(registry):
            facts = {"host": False, "traits": lambda x: Traits("float32", x[1])}
            registry.kind("chip", Array, devices=lambda: ["cuda:0", "cuda:1"], **facts)
            registry.transfer("numpy", "chip", lambda x, device: Array([x.copy(), device]))
            registry.transfer("chip", "numpy", lambda x, device: x[0].copy())
    """
    install(site.folder, "chip", source)
    found = findings(site.run("doctor", "chip", "--json"))
    assert found["chip"]["round_trip"] == "float32 on cuda:0, cuda:1", found
    assert "moves from cuda:0 to cpu" in site.run("explain", "chip", "numpy").out


def test_each_fault_is_pinned_on_its_plugin(site):
    faults = {
        "dies": ({"plugin": CRASH}, "crashed (Killed) while loading the plugin"),
        "exits": ({"plugin": "raise SystemExit(0)"}, "status 0 while loading the plugin"),
        "raises": ({"plugin": "import nowhere"}, "No module named 'nowhere'"),
        "bomb": ({"framework": f"print('boom', flush=True); {CRASH}"}, "Its last output: boom"),
        "rotten": ({"framework": "raise OSError('no libfoo')"}, "no libfoo"),
        "trip": ({"framework": f"def unwrap(x): {CRASH}"}, "while making a round trip on cpu"),
        "wrong": ({"framework": "def unwrap(x): return x.data[::-1]"}, "came back as"),
        "late": ({"framework": "import atexit, os; atexit.register(os._exit, 3)"}, "exiting"),
        "clash": ({"plugin": "    registry.kind('twice.x', 'a:B')"}, "both declare"),
    }
    for name, (parts, _) in faults.items():
        site.add(name, **parts)
    site.add("rival", plugin="    registry.kind('twice.x', 'a:B')")
    site.add("acme")
    install(site.folder, "typo", STREAMS.format("acme:Arary"))
    result = site.run("doctor", "acme", "typo", *faults, "--json")
    found = findings(result)
    assert (result.status, result.json()["ok"], found["acme"]["status"]) == (1, False, "ok")
    assert "acme:Arary" in found["typo"]["problem"]
    for name, (_, problem) in faults.items():
        assert found[name]["status"] == "broken"
        assert problem in found[name]["problem"]
        assert f"pip uninstall {name}_plugin" in found[name]["fix"]


def test_a_hang_is_cut_short(site):
    site.add("slow", framework="import time; time.sleep(600)")
    result = site.run("doctor", "slow", "--timeout", "5")
    assert result.status == 1
    assert "slow: The process hung for 5 s while " in result.out
    assert "--timeout" in result.out


@pytest.mark.without("mxnet")
def test_a_plugin_that_is_not_installed_names_its_extra(command):
    result = command("doctor", "mxnet")
    assert result.status == 0
    assert 'pip install "bridgecore[mxnet]"' in result.out
