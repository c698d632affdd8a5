"""Move data between array frameworks: the same values, by the cheapest safe route."""

from bridgecore import _forks  # noqa: F401
from bridgecore._convert import as_dlpack, convert, explain, framework_of, register
from bridgecore._errors import (
    ArgumentError,
    BridgeError,
    CopyRequiredError,
    DeviceError,
    GradientError,
    LossError,
    NoRouteError,
    PluginError,
    ShapeError,
    SizeError,
)
from bridgecore._homes import offer

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Attribute",
    "BridgeError",
    "CooTensor",
    "CopyRequiredError",
    "CscTensor",
    "CsrTensor",
    "DataReader",
    "DenseTensor",
    "DeviceError",
    "Example",
    "GradientError",
    "LossError",
    "NoRouteError",
    "Pad",
    "Plan",
    "PluginError",
    "RaggedTensor",
    "Schema",
    "ShapeError",
    "SizeError",
    "SparseTensor",
    "Step",
    "StridedTensor",
    "Tensor",
    "Trace",
    "as_dlpack",
    "bridge",
    "bridge_module",
    "collate",
    "concat",
    "container",
    "convert",
    "explain",
    "framework_of",
    "register",
    "stack",
    "trace",
    "write_back",
]

# The rest loads on first use: `typing` alone would triple the time of this import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from bridgecore._plan import Plan, Step
    from bridgecore._protocols import SparseTensor, StridedTensor, Tensor
    from bridgecore_bridge import bridge
    from bridgecore_bridge.modules import bridge_module, write_back
    from bridgecore_documents.batches import collate, concat, stack
    from bridgecore_numpy.tensors.dense import DenseTensor
    from bridgecore_numpy.tensors.sparse import CooTensor, CscTensor, CsrTensor
    from bridgecore_ragged.padding import Pad
    from bridgecore_ragged.tensor import RaggedTensor
    from bridgecore_streams.data_reader import DataReader
    from bridgecore_tables.example import Attribute, Example, Schema
    from bridgecore_trace import Trace, trace
    from bridgecore_trees import container
else:
    offer(
        globals(),
        {
            "bridgecore._plan": "Plan Step",
            "bridgecore._protocols": "SparseTensor StridedTensor Tensor",
            "bridgecore_bridge": "bridge",
            "bridgecore_bridge.modules": "bridge_module write_back",
            "bridgecore_documents.batches": "collate concat stack",
            "bridgecore_numpy.tensors.dense": "DenseTensor",
            "bridgecore_numpy.tensors.sparse": "CooTensor CscTensor CsrTensor",
            "bridgecore_ragged.padding": "Pad",
            "bridgecore_ragged.tensor": "RaggedTensor",
            "bridgecore_streams.data_reader": "DataReader",
            "bridgecore_tables.example": "Attribute Example Schema",
            "bridgecore_trace": "Trace trace",
            "bridgecore_trees": "container",
        },
    )
