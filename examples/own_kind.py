"""One function, written in NumPy, gives each caller its own kind back, with its labels."""

import importlib
import importlib.metadata
import importlib.util

import numpy as np

from bridgecore import convert


def shares(x):
    """Return each value as a share of its column's total."""
    a = convert(x, "numpy")
    return convert(a / a.sum(axis=0), like=x)


COUNTS = np.float32([[1, 6], [3, 2]])
TOWNS, CROPS = ["Ely", "Rye"], ["oats", "peas"]
COLUMNS = dict(zip(CROPS, COUNTS.T, strict=True))

# By module: the plugin that it needs, and how its users make such a value.
LIBRARIES = {
    "numpy": ("numpy", lambda np: COUNTS),
    "pandas": ("pandas", lambda pd: pd.DataFrame(COUNTS, TOWNS, CROPS)),
    "polars": ("polars", lambda pl: pl.DataFrame(COLUMNS)),
    "pyarrow": ("arrow", lambda pa: pa.table(COLUMNS)),
    "datasets": ("datasets", lambda datasets: datasets.Dataset.from_dict(COLUMNS)),
    "xarray": ("xarray", lambda xr: xr.DataArray(COUNTS, {"town": TOWNS, "crop": CROPS})),
    "scipy.sparse": ("scipy", lambda sparse: sparse.csr_array(COUNTS)),
    "torch": ("torch", lambda torch: torch.tensor(COUNTS)),
    "tensorflow": ("tensorflow", lambda tf: tf.constant(COUNTS)),
    "jax.numpy": ("jax", lambda jnp: jnp.array(COUNTS)),
    "mxnet": ("mxnet", lambda mx: mx.nd.array(COUNTS)),
    "mlx.core": ("mlx", lambda mx: mx.array(COUNTS)),
    "awkward": ("awkward", lambda ak: ak.Array(COUNTS)),
    "array_api_strict": ("numpy", lambda xp: xp.asarray(COUNTS)),
}


def labels(x):
    if hasattr(x, "coords"):
        return [index.tolist() for index in x.indexes.values()]
    if hasattr(x, "axes"):
        return [axis.tolist() for axis in x.axes]
    return [x.column_names] if hasattr(x, "column_names") else [getattr(x, "columns", [])]


plugins = importlib.metadata.entry_points(group="bridgecore").names
for name, (plugin, make) in LIBRARIES.items():
    if plugin in plugins and importlib.util.find_spec(name.partition(".")[0]):
        if plugin == "mxnet":  # It needs help to import on today's NumPy.
            importlib.import_module("bridgecore_mxnet").import_mxnet()
        x = make(importlib.import_module(name))
        result = shares(x)
        assert type(result) is type(x)
        print(name, convert(result, "numpy").tolist(), *filter(None, labels(result)))
