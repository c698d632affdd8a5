"""Work on host memory, written once for every plugin. Importing this imports NumPy."""

from bridgecore_numpy.hub.dlpack import (
    from_dlpack,
    has_versioned_dlpack,
    peek_dlpack,
    to_dlpack,
    to_versioned_dlpack,
)
from bridgecore_numpy.hub.dtypes import NumpyDType, bits_of, dtype_of, name_of
from bridgecore_numpy.hub.kernel import at, check_exact, copy, preview
from bridgecore_numpy.hub.memory import (
    Array,
    address_of,
    alias,
    allocate,
    borrow_memory,
    prefer_huge_pages,
    view_memory,
)

__all__ = [
    "Array",
    "DType",
    "NumpyDType",
    "address_of",
    "alias",
    "allocate",
    "at",
    "bits_of",
    "borrow_memory",
    "check_exact",
    "copy",
    "dtype_of",
    "from_dlpack",
    "has_versioned_dlpack",
    "name_of",
    "peek_dlpack",
    "prefer_huge_pages",
    "preview",
    "to_dlpack",
    "to_versioned_dlpack",
    "view_memory",
]

DType = NumpyDType
"""Another name for `NumpyDType`."""
