"""Every sparse kind, built by its framework's own calls, and the buffers of any result."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from bridgecore import CooTensor, CscTensor, CsrTensor
from generated.sparse_and_table_numbers import NUMBERS, STAND_INS, cast, is_float, numbers
from support.frameworks import FRAMEWORKS, aligned, dtype, make

# The layout that each form counts as. Any other form has a layout's name.
FAMILIES = {
    **dict.fromkeys(("bsr", "bsc", "lil", "dia", "batched_csr", "padded_csr"), "csr"),
    **dict.fromkeys(("dok", "hybrid", "batched", "padded", "row_sparse", "series"), "coo"),
    "frame": "csc",
}
FORMS = {
    "tensor": ["coo", "csr", "csc"],
    "scipy": ["coo", "csr", "csc", "coo", "csr", "csc", "bsr", "lil", "dia", "dok"],
    "torch": ["coo", "csr", "csc", "coo", "csr", "csc", "hybrid", "batched_csr", "bsr", "bsc"],
    "tensorflow": ["coo"],
    "jax": ["coo", "csr", "coo", "csr", "padded", "padded_csr", "hybrid", "batched", "batched_csr"],
    "mxnet": ["csr", "csr", "row_sparse"],
    "pandas": ["frame", "series"],
    "numpy": ["dense"],
}
_HALVES = {"float16": "float32", "bfloat16": "float32"}
LACKS = {
    "scipy": _HALVES,
    "pandas": _HALVES,
    "jax": STAND_INS["jax"],
    "mxnet": STAND_INS["mxnet"] | {"bool": "uint8", "bfloat16": "float32"},
}
_INDICES = {
    "tensor": ["int32", "int64", "int8", "uint8", "uint16", "uint64"],
    "scipy": ["int32", "int64"],
    "torch": ["int32", "int64"],
    "jax": ["int32", "int32", "int8", "uint8", "uint32"],
}
_ANY_RANK = ("coo", "padded", "dense")
_DISTINCT = ("lil", "dia", "dok", "row_sparse", "series", "frame", "dense", "bsr", "bsc")


@dataclass
class Source:
    """Blocks of one shape on a grid. Most forms have blocks of one entry."""

    name: str
    form: str
    dtype: str
    shape: tuple
    block: tuple
    places: list
    values: list
    index: str
    as_matrix: bool

    @property
    def family(self):
        return FAMILIES.get(self.form, self.form)

    def entries(self):
        """Return the (index, value) pairs in stored order."""
        inside = list(itertools.product(*map(range, self.block)))
        indices = [
            tuple(at * side + step for at, side, step in zip(place, self.block, steps, strict=True))
            for place in self.places
            for steps in inside
        ]
        pairs = list(zip(indices, self.values, strict=True))
        return [pair for pair in pairs if pair[1] != 0 or self.form not in ("dense", "dia")]


def source(random, names):
    name = random.choice(names)
    form = random.choice(FORMS[name])
    kind = random.choice([each for each in NUMBERS if each not in LACKS.get(name, ())])
    rank = {"series": 1, "batched_csr": 3}.get(form, 2)
    if form in _ANY_RANK:
        rank = random.choice([2, 2, 2, 1, 3, 4])
    elif form in ("hybrid", "batched", "row_sparse"):
        rank = random.choice([2, 3])
    elif name == "scipy" and form in ("csr", "dok"):
        rank = random.choice([2, 2, 2, 1])
    # These forms cannot be built with an empty axis, or are then no longer sparse.
    full = name == "mxnet" or form in ("frame", "batched", "batched_csr", "hybrid")
    grid = [random.choice([3, 2, 1, 4, 5, 3, 1 if full else 0]) for _ in range(rank)]
    block = [1] * rank
    if form in ("bsr", "bsc"):
        block = [random.choice([1, 2]) for _ in grid]
    elif form in ("hybrid", "row_sparse"):
        grid, block = [grid[0], *block[1:]], [1, *(min(side, 2) for side in grid[1:])]
    count = random.choice([3, 0, 1, 2, 4, 6]) if all(grid) else 0
    if form.startswith("batched"):
        count = min(count, 2)
        firsts = [batch for batch in range(grid[0]) for _ in range(count)]
    else:
        firsts = [random.randrange(grid[0]) for _ in range(count)]
    places = [(first, *(random.randrange(side) for side in grid[1:])) for first in firsts]
    if form == "batched_csr" and name == "torch":  # torch wants these in order, and distinct.
        cells = list(itertools.product(*map(range, grid[1:])))
        count = min(count, len(cells))
        places = [(b, *at) for b in range(grid[0]) for at in sorted(random.sample(cells, count))]
    by_columns = form in ("csc", "bsc", "frame")
    order = (lambda place: place[::-1]) if by_columns else tuple
    if form.startswith("batched"):
        places.sort(key=lambda place: place[:2] if form == "batched_csr" else place[0])
    elif form in _DISTINCT or random.choice([False, True]):
        places = sorted(set(places), key=order)
    elif form in ("csr", "csc", "padded_csr"):
        places.sort(key=lambda place: order(place)[0])
    if is_float(kind) and not form.startswith("batched"):
        # Three floats have no one sum: it depends on the order.
        places = [place for at, place in enumerate(places) if places[:at].count(place) < 2]
    shape = tuple(cells * side for cells, side in zip(grid, block, strict=True))
    values = numbers(random, kind, len(places) * math.prod(block))
    if form in ("dok", "lil", "dense"):  # These do not store zeros, nor so their sign.
        values = [cast(int(form != "dense"), kind) if value == 0 else value for value in values]
    index = random.choice(_INDICES.get(name, ["int64"]))
    as_matrix = name == "scipy" and rank == 2 and random.choice([False, False, True])
    return Source(name, form, kind, shape, tuple(block), places, values, index, as_matrix)


def build(given):
    values = aligned(np.array(given.values, dtype(given.dtype)))
    coords = np.array(given.places, given.index).reshape(-1, len(given.shape))
    return _BUILDERS[given.name](given, values, aligned(coords.T))


def _compressed(given, coords, major):
    """Return the indices and the pointers."""
    lines = np.arange(given.shape[major] // given.block[major] + 1)
    pointers = np.searchsorted(coords[major], lines).astype(coords.dtype)
    return aligned(coords[1 - major]), aligned(pointers)


def _batches(given, coords):
    """Return the indices and the pointers of each batch."""
    rows, columns = coords[1:].reshape(2, given.shape[0], len(given.places) // given.shape[0])
    pointers = [np.searchsorted(each, np.arange(given.shape[1] + 1)) for each in rows]
    return columns, np.array(pointers, coords.dtype)


def _numpy(given, values, coords):
    out = np.zeros(given.shape, values.dtype)
    out[tuple(coords)] = values
    return out


def _tensor(given, values, coords):
    if given.form == "coo":
        return CooTensor(given.shape, values, list(coords), copy=False)
    cls = CscTensor if given.form == "csc" else CsrTensor
    return cls(given.shape, values, *_compressed(given, coords, int(cls is CscTensor)), copy=False)


def _scipy(given, values, coords):
    form, shape = given.form, given.shape
    cls = getattr(scipy.sparse, f"{form}_{'matrix' if given.as_matrix else 'array'}")
    if form == "coo":
        return cls((values, tuple(coords)), shape=shape)
    if form == "csr" and len(shape) == 1:
        return cls((values, coords[0], np.array([0, len(values)], coords.dtype)), shape=shape)
    if form in ("csr", "csc", "bsr"):
        blocks = values.reshape(-1, *given.block) if form == "bsr" else values
        return cls((blocks, *_compressed(given, coords, int(form == "csc"))), shape=shape)
    if form == "dia":
        offsets, diagonals = np.unique(coords[1] - coords[0], return_inverse=True)
        data = np.zeros((len(offsets), shape[1]), values.dtype)
        data[diagonals, coords[1]] = values
        return cls((data, offsets), shape=shape)
    x = cls(shape, dtype=values.dtype)
    for place, value in zip(given.places, values, strict=True):
        if form == "dok":
            x[place] = value
        else:  # Its assignment mangles some dtypes.
            x.rows[place[0]].append(place[1])
            x.data[place[0]].append(value)
    return x


def _torch(given, values, coords):
    torch, form = FRAMEWORKS["torch"].torch, given.form
    if form == "hybrid":
        coords, values = coords[:1], values.reshape(-1, *given.block[1:])
    if form in ("coo", "hybrid"):
        indices = torch.tensor(coords.astype("i8"))
        return torch.sparse_coo_tensor(
            indices, make("torch", values), given.shape, check_invariants=False
        )
    if form == "batched_csr":
        indices, pointers = _batches(given, coords)
        values = values.reshape(indices.shape)
    else:
        indices, pointers = _compressed(given, coords, int(form[2] == "c"))
        values = values.reshape(-1, *given.block) if form[0] == "b" else values
    parts = torch.tensor(pointers), torch.tensor(indices), make("torch", values), given.shape
    layout = getattr(torch, f"sparse_{form[-3:]}")
    return torch.sparse_compressed_tensor(*parts, layout=layout, check_invariants=False)


def _tensorflow(given, values, coords):
    parts = make("tensorflow", coords.T), make("tensorflow", values), given.shape
    return FRAMEWORKS["tensorflow"].tf.SparseTensor(*parts)


def _jax(given, values, coords):
    from jax.experimental.sparse import BCOO, BCSR

    form, shape = given.form, given.shape
    indices = [coords.T]
    if form == "hybrid":
        values, indices = values.reshape(-1, *given.block[1:]), [coords[:1].T]
    elif form == "batched":
        values = values.reshape(shape[0], len(values) // shape[0])
        indices = [coords[1:].T.reshape(*values.shape, len(shape) - 1)]
    elif form == "batched_csr":
        indices = _batches(given, coords)
        values = values.reshape(indices[0].shape)
    elif form.endswith("csr"):
        indices = list(_compressed(given, coords, 0))
    if form.startswith("padded"):
        beyond = np.array([shape if form == "padded" else shape[1]], coords.dtype)
        indices[0] = np.concatenate([indices[0], beyond])
        values = np.concatenate([values, np.ones(1, values.dtype)])
    parts = tuple(make("jax", part) for part in (values, *indices))
    return (BCSR if form.endswith("csr") else BCOO)(parts, shape=shape)


def _mxnet(given, values, coords):
    sparse, facts = FRAMEWORKS["mxnet"].mx.nd.sparse, {"shape": given.shape, "dtype": values.dtype}
    if not values.size:
        return sparse.zeros(given.form, **facts)
    if given.form == "csr":
        return sparse.csr_matrix((values, *_compressed(given, coords, 0)), **facts)
    return sparse.row_sparse_array((values.reshape(-1, *given.block[1:]), coords[0]), **facts)


def _pandas(given, values, coords):
    import pandas as pd
    from pandas._libs.sparse import IntIndex

    def column(chosen):
        rows = IntIndex(given.shape[0], coords[0][chosen].astype("i4"))
        kind = pd.SparseDtype(values.dtype, values.dtype.type(0).item())
        return pd.arrays.SparseArray(values[chosen], sparse_index=rows, dtype=kind)

    if given.form == "series":
        return pd.Series(column(slice(None)))
    return pd.DataFrame({at: column(coords[1] == at) for at in range(given.shape[1])})


_BUILDERS = {name: globals()[f"_{name}"] for name in FORMS}
