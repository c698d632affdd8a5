"""What a feature needs from the core: the graph, requests, routes and the container walk.

A plugin for a framework needs only `bridgecore.plugin`. See docs/plugin-api.md.
"""

from typing import TYPE_CHECKING

from bridgecore._containers.attributes import attributes_of, is_plain, native_base, store_attribute
from bridgecore._containers.hidden import (
    MOST_OBJECTS,
    arrays_in,
    holds_arrays,
    is_kept,
    loose_attributes,
    refusal,
    refuse_hidden,
)
from bridgecore._containers.numbers import MAX_DEPTH, first_scalar, is_nest, is_scalar, scalar_types
from bridgecore._containers.structures import Structure, structure_of, unboxed
from bridgecore._containers.walk import Visit, Walk
from bridgecore._convert import observe
from bridgecore._devices import Arrival, arrivals, is_host, is_spread
from bridgecore._display import (
    MAX_ROWS,
    Row,
    aligned_cells,
    and_more,
    hop,
    html_table,
    text_table,
    verdict,
)
from bridgecore._dtypes import CATEGORIES
from bridgecore._errors import located, type_name
from bridgecore._graph.discovery import current_graph, declarations_of
from bridgecore._graph.failures import diagnose
from bridgecore._graph.graph import Graph, packages_of
from bridgecore._graph.hooks import PROJECT
from bridgecore._graph.model import Action, Edge, Kind
from bridgecore._graph.references import TypeRef, loaded_type
from bridgecore._graph.requirements import ON_STRIDES
from bridgecore._graph.sites import package_of
from bridgecore._known import EXTRAS, HOST, install_hint
from bridgecore._planning.calls import leaf_router
from bridgecore._planning.containers import Conversion, can_write
from bridgecore._planning.dry_run import closing_steps, dry_run, preview_build
from bridgecore._planning.explaining import Explanation
from bridgecore._planning.labels import labeller
from bridgecore._planning.moves import dense_size, size_check
from bridgecore._planning.planner import Branch, Question, Route, plan
from bridgecore._planning.request import OPTIONS, Request, dtype_name, parse, without_module
from bridgecore._planning.router import (
    Interpreter,
    Router,
    Unwrapped,
    borrower,
    follower,
    remember,
    router_for,
)
from bridgecore._planning.search import Move
from bridgecore._planning.sharing import Origin
from bridgecore._planning.shields import Shielded

if TYPE_CHECKING:
    from bridgecore._hints import Options as Options

__all__ = [
    "CATEGORIES",
    "EXTRAS",
    "HOST",
    "MAX_DEPTH",
    "MAX_ROWS",
    "MOST_OBJECTS",
    "ON_STRIDES",
    "OPTIONS",
    "PROJECT",
    "Action",
    "Arrival",
    "Branch",
    "Conversion",
    "Edge",
    "Explanation",
    "Graph",
    "Interpreter",
    "Kind",
    "Move",
    "Origin",
    "Question",
    "Request",
    "Route",
    "Router",
    "Row",
    "Shielded",
    "Structure",
    "TypeRef",
    "Unwrapped",
    "Visit",
    "Walk",
    "aligned_cells",
    "and_more",
    "arrays_in",
    "arrivals",
    "attributes_of",
    "borrower",
    "can_write",
    "closing_steps",
    "current_graph",
    "declarations_of",
    "dense_size",
    "diagnose",
    "dry_run",
    "dtype_name",
    "first_scalar",
    "follower",
    "holds_arrays",
    "hop",
    "html_table",
    "install_hint",
    "is_host",
    "is_kept",
    "is_nest",
    "is_plain",
    "is_scalar",
    "is_spread",
    "labeller",
    "leaf_router",
    "loaded_type",
    "located",
    "loose_attributes",
    "native_base",
    "observe",
    "package_of",
    "packages_of",
    "parse",
    "plan",
    "preview_build",
    "refusal",
    "refuse_hidden",
    "remember",
    "router_for",
    "scalar_types",
    "size_check",
    "store_attribute",
    "structure_of",
    "text_table",
    "type_name",
    "unboxed",
    "verdict",
    "without_module",
]
