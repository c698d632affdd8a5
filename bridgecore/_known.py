"""Names that messages need while the plugin that owns them is not installed."""

HOST = "numpy"
"""The name of the hub for host memory."""

EXTRAS = {
    "numpy": "numpy",
    "dlpack": "numpy",
    "example": "numpy",
    "tensor": "numpy",
    "scipy": "scipy",
    "pandas": "pandas",
    "arrow": "arrow",
    "pyarrow": "arrow",
    "polars": "polars",
    "torch": "torch",
    "tensorflow": "tensorflow",
    "tf": "tensorflow",
    "mxnet": "mxnet",
    "jax": "jax",
    "jaxlib": "jax",
    "cupy": "cupy",
    "ray": "ray",
    "awkward": "awkward",
    "xarray": "xarray",
    "mlx": "mlx",
}
"""The extra that serves each target's name or top-level module."""

READ_WITHOUT_PLUGIN = frozenset({"xarray", "mlx"})
"""The modules whose arrays the generic protocols read correctly. Others' are refused."""


def install_hint(extra: str) -> str:
    """Return the sentence that tells how to get an extra."""
    return f'Install it with: pip install "bridgecore[{extra}]"'
