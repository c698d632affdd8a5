"""Installs plugins where only one test sees them, and runs pytest there as their author would."""

import os
import re
import subprocess
import sys
from typing import NamedTuple
from xml.etree import ElementTree


class Run(NamedTuple):
    """By (class, case): each failure's text, and None for each pass."""

    outcomes: dict
    output: str

    def failures(self, cls):
        return {case: text for (c, case), text in self.outcomes.items() if c == cls and text}


def declare_entry_points(folder, points):
    info = folder / f"plug_{next(iter(points))}-1.dist-info"
    info.mkdir()
    name = info.name.partition("-")[0]
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    lines = "".join(f"{point} = {target}\n" for point, target in points.items())
    (info / "entry_points.txt").write_text(f"[bridgecore]\n{lines}")


def path_with(*folders):
    return os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])])


def run_pytest(folder, *arguments, **environment):
    report = folder / "report.xml"
    (folder / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-q", "-c", "pytest.ini", f"--junitxml={report}"]
    result = subprocess.run(
        [*command, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode in (0, 1), result.stdout + result.stderr
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = re.sub(r"^test_conformance\[(.*)\]$", r"\1", case.get("name"))
        key = case.get("classname").rpartition(".")[2], name
        outcomes[key] = next((fault.text or fault.tag for fault in case), None)
    return Run(outcomes, result.stdout)
