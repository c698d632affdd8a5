"""How many cases a generated test runs, and a count of how they ended.

By default a test runs its few quick cases, always the same ones. `BRIDGECORE_TEST_CASES` gives
each test that many times its share instead, and `BRIDGECORE_TEST_SEED` picks other cases.
"""

import os
import sys
from collections import Counter

from hypothesis import HealthCheck, given, seed, settings

CASES = int(os.environ.get("BRIDGECORE_TEST_CASES", 0))
SEED = int(os.environ.get("BRIDGECORE_TEST_SEED", 0))
# Hypothesis remembers every case of a run, so a long one is cut into rounds.
ROUND = 2000


def limits(count, **others):
    return settings(
        max_examples=count, derandomize=False, suppress_health_check=list(HealthCheck), **others
    )


def run_rounds(name, play, *, quick, share=1.0):
    """Call `play(count, seed, endings)` until enough cases have been counted in `endings`."""
    wanted, endings = round(CASES * share) or quick, Counter()
    for number in range(wanted):
        if endings.total() >= wanted:
            break
        play(min(ROUND, wanted - endings.total()), SEED * 1_000_000 + number, endings)
    if CASES:
        ended = ", ".join(f"{count:,} {how}" for how, count in endings.most_common())
        print(f"\n{name}: {endings.total():,} cases, seed {SEED}: {ended}", file=sys.__stdout__)
    return endings


def run_cases(check, cases, *, quick, share=1.0):
    """Call `check(case)` for cases of a strategy. It returns how it ended, such as "refused".

    Returns a `Counter` of the endings, which a long run prints (pass `-s` to pytest).
    """

    def play(count, number, endings):
        @seed(number)
        @limits(count, report_multiple_bugs=False)
        @given(cases)
        def one(case):
            endings[check(case)] += 1

        one()

    return run_rounds(check.__name__, play, quick=quick, share=share)
