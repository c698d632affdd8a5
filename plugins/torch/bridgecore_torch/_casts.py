"""The cast of an ordinary host tensor within torch, with all choices made once for its route."""

from __future__ import annotations

import math
from collections.abc import Callable

from torch import Tensor

from bridgecore.plugin import NUMERIC, Cast, Traits, c_contiguous, holds
from bridgecore_numpy.hub.limits import WORTH_ASKING, check_size
from bridgecore_torch import stored
from bridgecore_torch._storage import keeper_of

Converter = Callable[[Tensor], Tensor]

# These start sooner than `to`, which has many signatures to tell apart.
_METHODS: dict[str, Converter] = {
    "float16": Tensor.half,
    "bfloat16": Tensor.bfloat16,
    "float32": Tensor.float,
    "float64": Tensor.double,
    "int32": Tensor.int,
    "int64": Tensor.long,
}
_ROUNDED = {("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")}
# From here on, a check is faster on the narrower result than on the source.
_MANY_BYTES = 1 << 18


def prepare(traits: Traits, cast: Cast, general: Converter) -> Converter:
    old, is_plain = traits.dtype, traits.device == "cpu" and not (traits.opaque or traits.protected)
    if not (is_plain and old in NUMERIC and traits.met >= {c_contiguous, stored}):
        return general
    choice = cast.choose(old)
    new = choice.dtype
    is_exact = holds(new, old)
    if new not in _METHODS or not (is_exact or (choice.rounds and (old, new) in _ROUNDED)):
        return general
    method, growth = _METHODS[new], NUMERIC[new].itemsize / NUMERIC[old].itemsize
    # No value exceeds the norm. A sum of float16 would itself overflow too often.
    largest_square, sums = NUMERIC[new].high * NUMERIC[new].high / 4, new != "float16"

    def run(x: Tensor) -> Tensor:
        if (nbytes := x.nbytes) * growth > WORTH_ASKING:
            check_size(int(nbytes * growth))
        _reader = keeper_of(x.untyped_storage()).reader()
        if is_exact:
            return method(x)
        if sums and nbytes >= _MANY_BYTES:
            result = method(x)
            return result if math.isfinite(result.sum().item()) else general(x)
        flat = x if x.ndim == 1 else x.view(-1)
        return method(x) if flat.dot(flat).item() <= largest_square else general(x)

    return run
