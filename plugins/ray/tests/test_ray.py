"""Runs beside_ray.py against a real Ray, in a network namespace that has only loopback."""

import re
from pathlib import Path

import pytest

from support import local_ray


@pytest.mark.needs("torch", "tensorflow")
def test_beside_a_real_ray():
    cases = Path(__file__).with_name("beside_ray.py")
    output = local_ray.run("-m", "pytest", "-q", "-p", "no:cacheprovider", cases)
    assert re.search(r"^\d+ passed", output, re.M)


def test_the_namespace_has_only_loopback():
    code = "print(*{line.split()[-1] for line in open('/proc/net/fib_trie') if '--' in line})"
    addresses = local_ray.run("-c", code).split()
    assert "127.0.0.1" in addresses
    assert all(address.startswith(("127.", "0.0.0.0/")) for address in addresses)


def test_without_a_namespace_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="only in a network namespace"):
        local_ray.run("-c", "pass")


def test_the_plugin_does_not_import_ray(python):
    code = "import sys, bridgecore; bridgecore.convert([1], 'numpy'); print(*sys.modules)"
    modules = python(code).split()
    assert "bridgecore_ray" in modules
    assert "ray" not in modules
