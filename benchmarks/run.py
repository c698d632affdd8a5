"""Run the benchmarks' sections, or those that are named, each in a process of its own."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from page import DOCS, draw_chart, machine, replace_block

SECTIONS = (
    *("wide", "first_calls"),
    *("pairs", "mxnet_pairs", "copies", "calls", "sparse", "ragged", "tables", "containers"),
    *("schemas", "hugging_face"),
    *("documents", "modules", "inputs"),
    *(
        "torch_batches",
        "tf_batches",
        "parquet",
        "resuming",
        "ray_batches",
        "streams",
        "bridges",
        "overheads",
    ),
    "transforms",
)


def measure(section, verbose):
    """Print the section's tables and targets, and return its part of the page."""
    from harness import duration

    module = importlib.import_module(section)
    parts = list(getattr(module, "PREFACE", []))
    for benchmark in module.BENCHMARKS:
        table = benchmark()
        parts.append(str(table))
        print(table, *table.verdicts(), sep="\n", end="\n\n", flush=True)
        for row in table.rows * verbose:
            ways = sorted(row.tried, key=row.tried.get)
            print(f"{row.job}: {'; '.join(f'{way} {duration(row.tried[way])}' for way in ways)}")
    return "\n\n".join(parts)


def measure_apart(section, arguments):
    """Return the section's part of the page, or None if it failed."""
    python = sys.executable
    if section == "mxnet_pairs" and not (python := os.environ.get("BRIDGECORE_MXNET_PYTHON")):
        print("Set BRIDGECORE_MXNET_PYTHON to a Python that has MXNet.", file=sys.stderr)
        return None
    settings = {"TF_CPP_MIN_LOG_LEVEL": "3", "BRIDGECORE_BENCHMARKS_QUICK": "1" * arguments.quick}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "section.md")
        command = [python, __file__, section, "--into", path, *["--verbose"] * arguments.verbose]
        failed = subprocess.run(command, env=os.environ | settings).returncode
        return None if failed else path.read_text(encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update the page and its chart")
    mode.add_argument("--quick", action="store_true", help="check the code, at small sizes")
    parser.add_argument("--verbose", action="store_true", help="print every peer's time")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is named {min(unknown)}; choose from {', '.join(SECTIONS)}")
    if arguments.into:
        text = measure(*arguments.sections, arguments.verbose)
        arguments.into.write_text(text, encoding="utf-8")
        return
    if arguments.quick:
        print("The sizes are smaller than the rows say, so these times mean nothing.\n")
    page, failed = DOCS / "benchmarks.md", []
    for section in arguments.sections or SECTIONS:
        start = time.perf_counter()
        text = measure_apart(section, arguments)
        print(f"[{section} took {time.perf_counter() - start:.0f} s]\n", flush=True)
        if text is None:
            failed.append(section)
        elif arguments.write:
            replace_block(page, section, text)
            replace_block(page, "machine", machine())
            draw_chart(page)
    if failed:
        sys.exit(f"These sections failed, and their tables are unchanged: {' '.join(failed)}")


if __name__ == "__main__":
    main()
