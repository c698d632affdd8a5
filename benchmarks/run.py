"""Run the benchmarks, or those that are named. With --write, update docs/benchmarks.md."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import containers
import dense
import documents
import sparse
import tables as table_jobs
from harness import write_page

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main():
    modules = (dense, sparse, table_jobs, containers, documents)
    known = {job.__name__: job for module in modules for job in module.BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    if set(arguments.names) - set(known) or (arguments.write and arguments.names):
        parser.error("name only known benchmarks, and none with --write")
    tables = []
    for name in arguments.names or known:
        tables.append(str(known[name]()))
        print(tables[-1], end="\n\n", flush=True)
    if arguments.write:
        write_page(PAGE, tables)


if __name__ == "__main__":
    main()
