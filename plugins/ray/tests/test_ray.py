"""Runs beside_ray.py against a real Ray, in a network namespace that has only loopback."""

import os
import re
from pathlib import Path

import pytest

from support import local_ray


@pytest.mark.needs("torch", "tensorflow")
def test_beside_a_real_ray():
    cases = Path(__file__).with_name("beside_ray.py")
    output = local_ray.run("-m", "pytest", "-q", "--show-capture=no", cases)
    assert re.search(r"^\d+ passed", output, re.M)


def test_the_namespace_has_only_loopback():
    code = "import local_ray as here; print(here._namespace(), *here._interfaces_up())"
    folder = Path(local_ray.__file__).parent
    output = local_ray.run("-c", f"import sys; sys.path.append({str(folder)!r}); {code}")
    namespace, *interfaces = output.split()
    assert namespace != os.readlink("/proc/self/ns/net")
    assert interfaces == ["lo"]


def test_without_a_namespace_nothing_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="only in a network namespace"):
        local_ray.run("-c", "pass")


def test_the_plugin_does_not_import_ray(python):
    code = "import sys, bridgecore; bridgecore.convert([1], 'numpy'); print(*sys.modules)"
    modules = python(code).split()
    assert "bridgecore_ray" in modules
    assert "ray" not in modules
