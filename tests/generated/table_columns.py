"""Generated columns as plain Python values. A null is None, and a time is a count of its unit."""

import math
from dataclasses import dataclass
from decimal import Decimal

from generated.sparse_and_table_numbers import INTEGERS, NUMBERS, numbers

REALS = [*INTEGERS, "float16", "float32", "float64"]
SMALLEST = -(2**63)
WORDS = ["low", "", "né", "a text too long to fit inside a view", "😀", "nan", "None"]
_POOLS = {
    "text": WORDS,
    "ragged": [[1], [2, 3], [], [4, 5, 6]],
    "bytes": [b"a", b"", b"\xff\x00z", b"bytes too long to fit inside a view"],
    "decimal": [*map(Decimal, ["1.00", "0.25", "-7.00", "0.10", "12345678901234567890.12"])],
    "date": [0, 19782, -1, -719162, 2932896],
    "time": [0, 1, -1, 1_700_000_000, 1_711_846_800],
}
_KINDS = [
    *["number"] * 8,
    *["embedding"] * 3,
    *("text", "text", "bytes", "enum", "enum", "dictionary", "coded"),
    *("date", "time", "time", "duration", "decimal", "ragged"),
]


@dataclass
class Column:
    """`enum` is declared categories of text, `dictionary` undeclared ones, `coded` numbers."""

    name: object
    kind: str
    values: list
    dtype: str | None = None
    shape: tuple = ()
    words: list | None = None
    ordered: bool = False
    unit: str | None = None
    zone: str | None = None
    form: str = ""

    def __repr__(self):
        return repr({key: value for key, value in vars(self).items() if value or key == "values"})

    @property
    def has_nulls(self):
        return any(item is None for row in self.values for item in items(row, self.shape))


def items(row, shape):
    """Return a row's entries in row-major order. A null row is all nulls."""
    if not shape:
        return [row]
    return [item for part in row or [None] * shape[0] for item in items(part, shape[1:])]


def nested(flat, shape):
    """Return the row that has these entries."""
    if not shape:
        return flat[0]
    step = math.prod(shape[1:])
    return [nested(flat[at * step : (at + 1) * step], shape[1:]) for at in range(shape[0])]


def column(random, name, rows, kind=None):
    made = Column(name, kind or random.choice(_KINDS), [])
    if made.kind in ("number", "embedding", "coded"):
        made.dtype = random.choice([*REALS, "int64", "float32", "float64"] * 3 + NUMBERS[-2:])
    if made.kind == "number":
        made.values = numbers(random, made.dtype, rows)
    elif made.kind == "embedding":
        made.shape = random.choice([(2,), (1,), (3,), (2, 3), (2, 1, 2)])
        pool = numbers(random, made.dtype, 5) + random.choice([[], [], [], [None]])
        size = math.prod(made.shape)
        starts = [random.randrange(len(pool)) for _ in range(rows)]
        made.values = [nested((pool * 4)[at : at + size], made.shape) for at in starts]
    elif made.kind in ("enum", "dictionary", "coded"):
        if made.kind == "coded":
            made.dtype = made.dtype if made.dtype in INTEGERS else "float64"
            pool = [number for number in numbers(random, made.dtype, 3) if number == number]
            made.words = list(dict.fromkeys(pool or [1.0]))
        else:
            made.words = random.sample(WORDS, 3)
        made.ordered = made.kind == "enum" and random.choice([False, True])
        made.values = [random.choice(made.words) for _ in range(rows)]
    else:
        pool = _POOLS["time" if made.kind == "duration" else made.kind]
        if made.kind in ("time", "duration"):
            made.unit = random.choice(["us", "ns", "ms", "s"])
            pool = pool + random.choice([[], [], [2**63 - 1, SMALLEST + 1, SMALLEST]])
        if made.kind == "time":
            made.zone = random.choice([None, None, None, "UTC", "Europe/Paris", "+05:30"])
        made.values = [random.choice(pool) for _ in range(rows)]
    if random.choice([False, False, True]):
        made.values = [random.choice([value, value, None]) for value in made.values]
    lengths = {len(row) for row in made.values if row is not None} if made.kind == "ragged" else ()
    if made.kind == "ragged" and len(lengths) < 2:
        return column(random, name, rows, "number")
    return made
