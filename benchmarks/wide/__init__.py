"""Everyday jobs, each at three sizes and beside the fastest ordinary way to the same result."""

import importlib
import statistics
import tempfile
from dataclasses import dataclass
from operator import attrgetter

from harness import QUICK, compare, duration, ratio
from wide import jobs as shared

GROUPS = {
    "casts": "casts",
    "lists": "Python lists",
    "joins": "`stack` and `concat`",
    "steps": "`Stream` steps",
    "columns": "columns and tables to tensors",
    "documents": "documents",
    "frames": "pandas, Arrow and Polars to each other",
    "sparse": "sparse matrices",
    "readers": "readers",
}
SECONDS_PER_JOB = 0.12


def module_of(group):
    return importlib.import_module(f"wide.{group}")


def names_for(module, job, size, folder):
    """Return what the job's expressions refer to, with its input as `x`."""
    tiny, usual = job.counts or module.COUNTS
    count = {"tiny": tiny, "usual": usual, "large": 10 * usual}[size]
    names = vars(shared) | vars(module) | {"n": count, "folder": folder}
    names["x"] = eval(job.data, names)
    return names


def measure(group, job, size, seconds=SECONDS_PER_JOB):
    module = module_of(group)
    with tempfile.TemporaryDirectory() as folder:
        names = names_for(module, job, size, folder)
        options = {"view": job.view, "timed": getattr(module, "TIMED", "{}"), "seconds": seconds}
        options["beside"] = {"checked": job.checked}
        row = compare(f"{job.name}, {size}", job.ours, job.peers, names, **options)
    if row.peer >= 1e-3:
        met = row.speedup >= (0.6 if job.narrows else 0.8)
    else:
        met = row.ours <= max(row.peer + 30e-6, 1.5 * row.peer)
    row.notes = {"group": group, "name": job.name, "met": met}
    return row


def mean(rows, of=attrgetter("speedup")):
    return statistics.geometric_mean(map(of, rows))


def beside_checked(row):
    """Return the speed-up over the checked peer, or over the peer if it skips no check."""
    return max(row.speedup, row.beside.get("checked", 0))


def ceiling(row):
    """Return the speed-up that the job would have if we lost nothing to its checked peer."""
    return row.speedup / min(1, beside_checked(row))


@dataclass
class Summary:
    """As text it is the page's table. Its verdicts are for the terminal."""

    rows: list

    def groups(self):
        found = {}
        for row in sorted(self.rows, key=lambda row: row.speedup):
            found.setdefault(row.notes["group"], []).append(row)
        return {group: found[group] for group in GROUPS if group in found}

    def __str__(self):
        parts = {GROUPS[group]: rows for group, rows in self.groups().items()}
        parts["all"] = sorted(self.rows, key=lambda row: row.speedup)
        headings = ["group", "jobs", "geometric mean", "beside checked peers", "worst", "best"]
        lines = [headings, ["---"] * len(headings)]
        for title, rows in parts.items():
            count = len({(row.notes["group"], row.notes["name"]) for row in rows})
            ends = [f"{ratio(row.speedup)}: {row.job}" for row in (rows[0], rows[-1])]
            means = ratio(mean(rows)), ratio(mean(rows, beside_checked))
            lines.append([title, str(count), *means, *ends])
        return "### Everyday jobs\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def listing(self):
        lines = [
            f"{'':4} {'speed-up':>8} {'ours':>9} {'peer':>9} {'checked':>9}  job  [fastest peer]"
        ]
        for row in sorted(self.rows, key=lambda row: row.speedup):
            times = f"{ratio(row.speedup):>8} {duration(row.ours):>9} {duration(row.peer):>9}"
            checked = row.beside.get("checked")
            times += f" {duration(checked * row.ours) if checked else '':>9}"
            job = f"{row.notes['group']}: {row.job}  [{row.way.strip('`'):.70}]"
            lines.append(f"{'' if row.notes['met'] else 'MISS':4} {times}  {job}")
        return "\n".join(lines)

    def verdicts(self):
        slow = [group for group, rows in self.groups().items() if mean(rows) < 0.9]
        long, short = (
            sum(not row.notes["met"] for row in self.rows if (row.peer >= 1e-3) is is_long)
            for is_long in (True, False)
        )
        misses = {
            "a geometric mean of 1.5x": ratio(mean(self.rows)) * (mean(self.rows) < 1.5),
            "0.9x for each group": ", ".join(slow),
            "0.8x where the peer takes 1 ms, and 0.6x for a narrowing cast": long,
            "within 30 µs or 1.5 times of a quicker peer": short,
        }
        ceilings = {group: mean(rows, ceiling) for group, rows in self.groups().items()}
        ceilings["all"] = mean(self.rows, ceiling)
        return [
            f"Target: {goal}. {f'Missed: {miss}' if miss else 'Met'}."
            for goal, miss in misses.items()
        ] + [
            "If no job lost to its checked peer: "
            + ", ".join(f"{group} {ratio(value)}" for group, value in ceilings.items())
        ]


def everyday_jobs():
    sizes = shared.SIZES[:1] if QUICK else shared.SIZES
    chosen = [(group, job) for group in GROUPS for job in module_of(group).JOBS]
    summary = Summary([measure(group, job, size) for group, job in chosen for size in sizes])
    print(summary.listing(), end="\n\n")
    return summary


BENCHMARKS = [everyday_jobs]
