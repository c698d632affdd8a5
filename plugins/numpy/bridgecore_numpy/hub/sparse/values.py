"""The rules for one sparse copy, and its values: in order, summed and cast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast
from bridgecore_numpy.hints import own_kernel
from bridgecore_numpy.hub import kernel as dense
from bridgecore_numpy.hub.casting import writer
from bridgecore_numpy.hub.dtypes import NumpyDType
from bridgecore_numpy.hub.kernel import Job
from bridgecore_numpy.hub.memory import MALLOC_ALIGNMENT, Array, allocate
from bridgecore_numpy.hub.sparse.checks import Sparse
from bridgecore_numpy.hub.sparse.order import Compress, coords_of, sorted_and_summed
from bridgecore_numpy.sparse import Format

# The hub's own types may be shared with any framework later.
_ANY_FORMAT = Format(coords="rows", alignment=64)
# More may be large enough for the pool, or for threads.
_FEW_ENTRIES = 1 << 20


class Rules(NamedTuple):
    """What a route's `Cast` asks of sparse values of one dtype."""

    job: Job
    buffers: Format
    compress: Compress | None
    scatter: Callable[[Array, Sparse, Array], bool] | None


@lru_cache(maxsize=1024)
def rules_for(dtype: NumpyDType, cast: Cast) -> Rules:
    """Return the rules, or raise if the target's dtype cannot be sparse."""
    job = dense.job_for(dtype, cast)
    if NUMERIC[job.choice.dtype].low > 0:
        raise LossError(f"{job.choice.dtype} has no zero. Pass another dtype=.")
    buffers = cast.hints if isinstance(cast.hints, Format) else _ANY_FORMAT
    return Rules(job, buffers, own_kernel(cast, "sparse"), own_kernel(cast, "scatter"))


def summed(
    tensor: Sparse, major: int, job: Job, compress: Compress | None = None
) -> tuple[Sparse, Job]:
    """Return a copy with distinct entries, sorted by that axis first, and their values' job."""
    result = sorted_and_summed(tensor, major, compress)
    if result.data.dtype != tensor.data.dtype:
        job = job_for_sums(result.data.dtype, job)
    return result, job


@lru_cache(maxsize=256)
def job_for_sums(wide: NumpyDType, job: Job) -> Job:
    """Return the job for sums in a wider dtype. One of floats is rounded wherever it is made."""
    rounds = job.choice.rounds or (wide.kind in "fc" and NUMERIC[job.choice.dtype].is_float)
    return job._replace(write=writer(wide, job.dtype, rounds), can_lose=True)


def write_values(out: Array | None, tensor: Sparse, job: Job) -> None:
    """Write the values, or without `out` only check them."""

    def locate(entry: Sequence[int]) -> str:
        return dense.at(axis[entry[0]] for axis in coords_of(tensor))

    dense.write(out, tensor.data, job.for_values(tensor.data), locate=locate)


def values_of(tensor: Sparse, job: Job, alignment: int, *, reuse: bool) -> Array:
    """Return the values in the job's dtype. With `reuse`, that may be the tensor's own buffer."""
    data: Array = tensor.data
    if data.dtype == job.dtype and job.dtype.kind != "b" and (reuse or len(data) < _FEW_ENTRIES):
        return data if reuse else copy_of(data, job.dtype, alignment)
    values = allocate(data.shape, job.dtype, alignment)
    write_values(values, tensor, job)
    return values


def copy_of(array: Array, dtype: NumpyDType, alignment: int) -> Array:
    """Return a copy of a flat array whose values all fit the dtype."""
    if alignment <= MALLOC_ALIGNMENT and len(array) < _FEW_ENTRIES:
        return array.astype(dtype)
    out = allocate(array.shape, dtype, alignment)
    out[...] = array
    return out
