"""What a framework's plugin imports. See docs/plugin-api.md."""

from bridgecore._containers.numbers import is_numbers
from bridgecore._convert import untraced
from bridgecore._devices import Placement, device_name, pending_arrivals
from bridgecore._dtypes import NUMERIC, STANDARD, DType, holds
from bridgecore._errors import cannot_share
from bridgecore._graph.discovery import traits_of
from bridgecore._graph.hooks import hookimpl
from bridgecore._graph.model import Preview, Traits
from bridgecore._graph.records import (
    ANY_DTYPE,
    CPU,
    IMMUTABLE,
    MUTABLE,
    Devices,
    DTypes,
    Family,
    Inspection,
    Memory,
)
from bridgecore._graph.references import Function, deferred, resolve
from bridgecore._graph.registry import Registry
from bridgecore._graph.requirements import (
    PLAIN_STRIDES,
    Requirement,
    aligned,
    c_contiguous,
    forward_strides,
    has_rank,
    native_order,
    no_nulls,
    tidy_strides,
    whole_elements,
)
from bridgecore._homes import offer

__all__ = [
    "ANY_DTYPE",
    "CPU",
    "IMMUTABLE",
    "MUTABLE",
    "NUMERIC",
    "PLAIN_STRIDES",
    "SPARSE_IS_PRIVATE",
    "STANDARD",
    "Call",
    "Cast",
    "Choice",
    "CooTensor",
    "CscTensor",
    "CsrTensor",
    "DType",
    "DTypes",
    "Devices",
    "Engine",
    "Family",
    "Finished",
    "Flat",
    "Function",
    "Inspection",
    "Memory",
    "ModuleCall",
    "Parts",
    "Placement",
    "Preview",
    "Pullback",
    "Registry",
    "Requirement",
    "Run",
    "Sharing",
    "Spec",
    "State",
    "Step",
    "Structure",
    "Tape",
    "Traits",
    "Weights",
    "aligned",
    "c_contiguous",
    "cannot_share",
    "canonical",
    "count_rows",
    "deferred",
    "device_name",
    "field_type",
    "forward_strides",
    "has_rank",
    "holds",
    "hookimpl",
    "is_numbers",
    "is_sparse",
    "native_order",
    "no_nulls",
    "pending_arrivals",
    "pytree",
    "resolve",
    "tidy_strides",
    "traits_of",
    "untraced",
    "whole_elements",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bridgecore._containers.hidden import Finished
    from bridgecore._containers.structures import Structure
    from bridgecore._planning.cast import Cast, Choice
    from bridgecore._planning.sharing import Sharing
    from bridgecore_bridge.engine import Call, Engine, Flat, Pullback, Run, Spec, State, Step, Tape
    from bridgecore_bridge.modules import ModuleCall, Parts, Weights
    from bridgecore_documents.shape import field_type
    from bridgecore_numpy.sparse import SPARSE_IS_PRIVATE, canonical, is_sparse
    from bridgecore_numpy.tensors.sparse import CooTensor, CscTensor, CsrTensor
    from bridgecore_tables.schema import count_rows
    from bridgecore_trees.pytrees import pytree
else:
    offer(
        globals(),
        {
            "bridgecore._containers.hidden": "Finished",
            "bridgecore._containers.structures": "Structure",
            "bridgecore._planning.cast": "Cast Choice",
            "bridgecore._planning.sharing": "Sharing",
            "bridgecore_bridge.engine": "Call Engine Flat Pullback Run Spec State Step Tape",
            "bridgecore_bridge.modules": "ModuleCall Parts Weights",
            "bridgecore_documents.shape": "field_type",
            "bridgecore_numpy.sparse": "SPARSE_IS_PRIVATE canonical is_sparse",
            "bridgecore_numpy.tensors.sparse": "CooTensor CscTensor CsrTensor",
            "bridgecore_tables.schema": "count_rows",
            "bridgecore_trees.pytrees": "pytree",
        },
    )
