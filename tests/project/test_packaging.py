"""Real installs into empty environments, from each place that users install from."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

from support.environment import ROOT

CHECK = """
import bridgecore, sys
assert bridgecore.__file__.startswith(sys.prefix)
print(bridgecore.convert([1, 2], sys.argv[1]).shape)
"""
LIST_TYPED = """
import importlib.util, os, sys
for name in sys.argv[1:]:
    folder = os.path.dirname(importlib.util.find_spec(name).origin)
    print(folder if os.path.exists(os.path.join(folder, "py.typed")) else "untyped")
"""
FEATURES = sorted(folder.name for folder in (ROOT / "features").glob("bridgecore_*"))
in_one_environment = pytest.mark.needs("jax")


def run(*command, **options):
    # The checkout must not count as installed.
    options["env"] = options.get("env", os.environ) | {"PYTHONPATH": ""}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree's files, at a path with a space in it."""
    folder = tmp_path_factory.mktemp("source") / "my clone"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    run("git", "init", "-q", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    run("git", *author, "commit", "-qm", "Snapshot", cwd=folder)
    return folder


@pytest.fixture
def install(tmp_path):
    """Install into a new environment, and return the names that pip asked an index for."""
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"

    def pip(*arguments):
        log = run(python, "-m", "pip", "install", "-vv", *arguments, cwd=tmp_path)
        asked = set(re.findall(r"to search for versions of ([\w.-]+):", log))
        assert not [name for name in asked if name.startswith("bridgecore")]
        return asked

    pip.shape_in = lambda target: run(python, "-c", CHECK, target, cwd=tmp_path).strip()
    pip.python = python
    return pip


@in_one_environment
def test_from_a_clone_with_the_plugin_extras(clone, install):
    # MXNet needs NumPy 1, which has no wheels for Python 3.13.
    mxnet = ",mxnet-plugin" if sys.version_info < (3, 13) else ""
    asked = install(f"{clone}[tensorflow-plugin{mxnet}]")
    assert "pluggy" in asked
    assert not [name for name in asked if name.startswith(("tensorflow", "mxnet"))]
    assert install.shape_in("numpy") == "(2,)"


@in_one_environment
def test_from_a_git_url_and_then_another_extra(clone, install):
    url = clone.as_uri().replace("file://", "git+file://localhost")
    assert "pluggy" in install(f"bridgecore[numpy] @ {url}")
    assert install.shape_in("numpy") == "(2,)"
    install("bridgecore[tensorflow-plugin]")  # What the error messages recommend.


@in_one_environment
def test_from_wheels(clone, install, tmp_path):
    projects = [clone, *sorted((clone / "plugins").iterdir())]
    release = os.environ | {"BRIDGECORE_RELEASE": "1"}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, *projects, env=release)
    core, *plugins = sorted(tmp_path.glob("*.whl"))
    assert len(plugins) == len(projects) - 1
    assert "pluggy" in install(f"{core}[numpy]", *plugins)
    assert install.shape_in("numpy") == "(2,)"


@in_one_environment
def test_a_release_passes_twine_s_check(clone, install, tmp_path):
    install("hatchling")
    projects, dist = [clone, *sorted((clone / "plugins").iterdir())], tmp_path / "dist"
    release = os.environ | {"BRIDGECORE_RELEASE": "1"}
    for project in projects:
        run(install.python, "-m", "hatchling", "build", "-d", dist, cwd=project, env=release)
    assert len([*dist.glob("*.whl")]) == len([*dist.glob("*.tar.gz")]) == len(projects)
    run(sys.executable, "-m", "twine", "check", "--strict", *dist.iterdir())

    # An index refuses a requirement that is a URL, and twine does not look for one.
    (wheel,), (sdist,) = dist.glob("bridgecore-*.whl"), dist.glob("bridgecore-*.tar.gz")
    build = ["wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, sdist]
    run(install.python, "-m", "pip", *build)
    for path in (wheel, tmp_path / wheel.name):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            metadata = archive.read(next(n for n in names if n.endswith("/METADATA"))).decode()
        assert not re.findall(r"^Requires-Dist: .*@.*", metadata, re.M)
        assert {f"{package}/py.typed" for package in ["bridgecore", *FEATURES]} <= set(names)


@in_one_environment
def test_an_editable_install_has_the_features(clone, install, tmp_path):
    install("-e", clone)
    folders = run(install.python, "-c", LIST_TYPED, "bridgecore", *FEATURES, cwd=tmp_path)
    expected = [clone / "bridgecore", *(clone / "features" / name for name in FEATURES)]
    assert folders.splitlines() == list(map(str, expected))


@pytest.mark.needs("mxnet")
def test_the_mxnet_extra_alone(clone, install):
    assert "mxnet" in install(f"{clone}[mxnet]")
    assert install.shape_in("mxnet") == "(2,)"


def test_the_tensorflow_extra_excludes_the_numpy_that_it_cannot_import():
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    (extra,) = re.findall(r"^tensorflow = .*packages.*", project, re.M)
    allowed = SpecifierSet(",".join(re.findall(r'"numpy([<>=!][^"]*)"', extra)))
    assert [*allowed.filter(["2.5.0", "2.6.0"])] == ["2.5.0"]
