"""The core's public classes. They hold buffers and metadata; hubs do the work on data."""

from bridgecore._types.dense import DenseTensor
from bridgecore._types.example import Attribute, Example, Schema
from bridgecore._types.plan import Plan, Step
from bridgecore._types.protocols import SparseTensor, StridedTensor, Tensor
from bridgecore._types.reader import DataReader
from bridgecore._types.sparse import CooTensor, CscTensor, CsrTensor

__all__ = [
    "Attribute",
    "CooTensor",
    "CscTensor",
    "CsrTensor",
    "DataReader",
    "DenseTensor",
    "Example",
    "Plan",
    "Schema",
    "SparseTensor",
    "Step",
    "StridedTensor",
    "Tensor",
]
