"""The value rules on Python's own numbers, as the docs state them. Nothing here imports arrays."""

import math
from fractions import Fraction

INTEGERS = {"bool": (0, 1)}
for _bits in (8, 16, 32, 64):
    INTEGERS[f"int{_bits}"] = -(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1
    INTEGERS[f"uint{_bits}"] = 0, 2**_bits - 1
# Binary digits, and the largest exponent.
FLOATS = {"bfloat16": (8, 127), "float16": (11, 15), "float32": (24, 127), "float64": (53, 1023)}
PARTS = {"complex64": "float32", "complex128": "float64"}
NUMBERS = [*INTEGERS, *FLOATS, *PARTS]

# What each target uses for a dtype that it lacks, or does not compute well in.
_HOST = {"bfloat16": "float32"}
STAND_INS = {
    **dict.fromkeys(("numpy", "pandas", "example", "numpy.records"), _HOST),
    "arrow": _HOST | PARTS,
    "polars": _HOST | PARTS | {"float16": "float32"},
    "jax": {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"},
    "mxnet": {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"} | PARTS,
}


class Refused(Exception):  # noqa: N818
    """The call must raise an error of one of these names."""

    def __init__(self, *names):
        self.names = set(names or ["LossError"])


def is_float(dtype):
    return dtype in FLOATS or dtype in PARTS


def cast(value, dtype, rounds=False):
    """Return the value in the dtype, or raise `Refused`."""
    if dtype in PARTS:
        return complex(*(cast(part, PARTS[dtype], rounds) for part in (value.real, value.imag)))
    if isinstance(value, complex):
        if value.imag != 0:
            raise Refused
        value = value.real
    if isinstance(value, float) and not math.isfinite(value):
        if dtype in INTEGERS:
            raise Refused
        return value
    if dtype in INTEGERS:
        low, high = INTEGERS[dtype]
        if value != int(value) or not low <= value <= high:
            raise Refused
        return bool(value) if dtype == "bool" else int(value)
    if value == 0:
        return float(value)
    digits, top = FLOATS[dtype]
    exact = Fraction(value)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - top) - digits + 1)
    nearest = round(exact / step) * step
    if abs(nearest) >= 2 ** (top + 1) or (nearest != exact and not rounds):
        raise Refused
    return math.copysign(float(nearest), value)


def same(got, expected):
    """Return whether two values, or lists of them, are equal. NaN is; the two zeros are not."""
    if isinstance(expected, (list, tuple)):
        is_list = isinstance(got, (list, tuple)) and len(got) == len(expected)
        return is_list and all(map(same, got, expected))
    if isinstance(expected, complex) and isinstance(got, complex):
        return same([got.real, got.imag], [expected.real, expected.imag])
    if isinstance(expected, float) and isinstance(got, float):
        return repr(got) == repr(expected)
    return type(got) is type(expected) and got == expected


def _pool(dtype):
    """Return the dtype's tame values, and those at the edges of its own range and of others'."""
    if dtype in PARTS:
        pools = _pool(PARTS[dtype])
        return [
            [complex(real, imag) for real in pool for imag in (0.0, 0.0, pool[-1])]
            for pool in pools
        ]
    edges = [2**bits + step for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53) for step in (-1, 0, 1)]
    # Rounded to float64 and then to float32, the first two end one step too low.
    edges += [2**60 + 2**36 + 1, 2**63 + 2**39 + 1, 2**63 - 1, 2**63, 2**64 - 1, 65504, 65520]
    edges += [0.1, 0.5, 1e-7, 1e-45, 5e-324, 3e38, 1e39, 1.7e308, math.inf, math.nan, 0.0]
    pools = [], []
    for pool, values in zip(
        pools, ([0, 1, 2, 3, 7, 100], [*edges, *(-edge for edge in edges)]), strict=True
    ):
        for value in values:
            try:
                pool.append(cast(value, dtype, True))
            except Refused:
                continue
    return pools


_POOLS = {dtype: _pool(dtype) for dtype in NUMBERS}


def numbers(random, dtype, count):
    """Return that many values of the dtype. Half of the time, some are extreme."""
    tame, extreme = _POOLS[dtype]
    pool = random.choice([tame, tame, tame + extreme, tame * 12 + extreme])
    return [random.choice(pool) for _ in range(count)]
