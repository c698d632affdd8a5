"""The core's public classes. They hold buffers and metadata; hubs do the work on data."""

from bridgecore._types.dense import DenseTensor
from bridgecore._types.plan import Plan, Step
from bridgecore._types.protocols import StridedTensor, Tensor

__all__ = ["DenseTensor", "Plan", "Step", "StridedTensor", "Tensor"]
