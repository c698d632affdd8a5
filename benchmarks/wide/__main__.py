"""Time some of the everyday jobs, and print them with the worst first."""

import argparse
import cProfile
import pstats
import sys
import tempfile
import timeit
from pathlib import Path

# The groups are modules of a package, and some have the names of the benchmarks beside it.
sys.path.insert(0, str(Path(__file__).parents[1]))

import wide
from wide.jobs import SIZES


def profile(group, job, size):
    module = wide.module_of(group)
    with tempfile.TemporaryDirectory() as folder:
        statement = getattr(module, "TIMED", "{}").format(job.ours)
        timer = timeit.Timer(statement, globals=wide.names_for(module, job, size, folder))
        timer.timeit(1)
        calls = max(1, int(0.1 / timer.timeit(1)))
        with cProfile.Profile() as profiler:
            timer.timeit(calls)
    print(f"{group}: {job.name}, {size}, {calls} calls")
    pstats.Stats(profiler).sort_stats("tottime").print_stats(20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", help=", ".join(wide.GROUPS))
    add("-k", action="append", metavar="TEXT", help="only jobs with this in their name; repeatable")
    add("-s", "--size", action="append", choices=SIZES, help="only this size; repeatable")
    add(
        "--seconds",
        type=float,
        default=wide.SECONDS_PER_JOB,
        help="to time each job; 0 only checks",
    )
    add("--list", action="store_true", help="print each job's code, and run nothing")
    add("--profile", action="store_true", help="profile bridgecore's side of each job")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(wide.GROUPS):
        parser.error(f"no group is named {min(unknown)}; choose from {', '.join(wide.GROUPS)}")
    chosen = [
        (group, job)
        for group in arguments.groups or wide.GROUPS
        for job in wide.module_of(group).JOBS
        if any(text.lower() in job.name.lower() for text in arguments.k or [""])
    ]
    if not chosen:
        parser.error("no job has such a name; see them with --list")
    rows, failures = [], []
    for group, job in chosen:
        if arguments.list:
            ways = job.ours, *job.peers, *job.checked
            print(f"{group}: {job.name}", f"x = {job.data}", *ways, sep="\n    ")
            continue
        for size in arguments.size or SIZES:
            if arguments.profile:
                profile(group, job, size)
                continue
            try:
                rows.append(wide.measure(group, job, size, arguments.seconds))
            except Exception as error:
                failures.append(f"FAILED {group}: {job.name}, {size}: {error!r:.700}")
    if not arguments.seconds:
        print(f"{len(rows)} results equal their peers'.")
    elif rows:
        summary = wide.Summary(rows)
        print(summary.listing(), summary, "\n".join(summary.verdicts()), sep="\n\n")
    sys.exit("\n".join(failures) or None)


main()
