"""Run the benchmarks, or those that are named. With --write, update their page and its chart."""

import argparse
import importlib
import os
from pathlib import Path

from chart import chart
from harness import write_page

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

DOCS = Path(__file__).parents[1] / "docs"
MODULES = (
    *("dense", "pairs", "sparse", "tables", "containers", "documents", "readers"),
    *("datasets_tf", "ray_batches", "streams", "bridges", "plugins"),
)


def main():
    modules = map(importlib.import_module, MODULES)
    known = {job.__name__: job for module in modules for job in module.BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if set(arguments.names) - set(known) or (arguments.write and arguments.names):
        parser.error("name only known benchmarks, and none with --write")
    tables = []
    for name in arguments.names or known:
        tables.append(known[name]())
        print(tables[-1], end="\n\n", flush=True)
    if arguments.write:
        write_page(DOCS / "benchmarks.md", list(map(str, tables)))
        (DOCS / "benchmarks.svg").write_text(chart(tables), encoding="utf-8")


if __name__ == "__main__":
    main()
