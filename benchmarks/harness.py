"""Times bridgecore beside a peer, and prints the tables of docs/benchmarks.md."""

import statistics
import timeit
import tracemalloc
from dataclasses import dataclass

ROUNDS = 15
SECONDS_PER_ROUND = 0.02
MARKER = "<!-- The rest is written by the benchmarks. -->"


def race(*statements, rounds=ROUNDS, **names):
    """Return each statement's best time per call. They take turns, so noise hits all alike."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    counts = []
    for timer in timers:
        timer.timeit(2)
        once = timer.timeit(1)
        counts.append(max(1, int(SECONDS_PER_ROUND / max(once, 1e-6))))
    laps = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [min(times) for times in zip(*laps, strict=True)]


def peak_bytes(call):
    """Return the most memory that Python and NumPy held for the call at one time."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_page(page, tables):
    """Replace what follows the page's marker."""
    method = page.read_text(encoding="utf-8").partition(MARKER)[0]
    page.write_text(method + "\n\n".join([MARKER, *tables]) + "\n", encoding="utf-8")


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


@dataclass
class Row:
    job: str
    ours: float
    peer: float
    note: str = ""

    @property
    def speedup(self):
        return self.peer / self.ours


@dataclass
class Table:
    title: str
    peer: str
    rows: list
    target: str | None = None
    met: bool | None = None
    note: str = ""

    @property
    def mean(self):
        return statistics.geometric_mean(row.speedup for row in self.rows)

    @property
    def worst(self):
        return min(row.speedup for row in self.rows)

    def __str__(self):
        extra = bool(self.note)
        lines = [["job", "bridgecore", self.peer, "speed-up", *[self.note] * extra]]
        lines.append(["---"] * len(lines[0]))
        for row in self.rows:
            times = [duration(row.ours), duration(row.peer), f"{row.speedup:.2f}x"]
            lines.append([row.job, *times, *[row.note] * extra])
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        summary = f"Geometric mean {self.mean:.2f}x, worst {self.worst:.2f}x." * (
            len(self.rows) > 1
        )
        if self.target:
            summary += f" Target: {self.target}. **{'Met' if self.met else 'Missed'}.**"
        return f"### {self.title}\n\n{table}\n\n{summary.strip()}"
