"""Everything that a plugin imports. See docs/plugins.md."""

from bridgecore._devices import device_name
from bridgecore._dtypes import NUMERIC, STANDARD, DType, holds
from bridgecore._graph.hooks import hookimpl
from bridgecore._graph.model import Preview, Traits
from bridgecore._graph.references import deferred
from bridgecore._graph.registry import Registry
from bridgecore._graph.requirements import (
    PLAIN_STRIDES,
    Requirement,
    aligned,
    c_contiguous,
    forward_strides,
    native_order,
    no_nulls,
    whole_elements,
)
from bridgecore._planning.cast import Cast, Choice

__all__ = [
    "NUMERIC",
    "PLAIN_STRIDES",
    "STANDARD",
    "Cast",
    "Choice",
    "DType",
    "Preview",
    "Registry",
    "Requirement",
    "Traits",
    "aligned",
    "c_contiguous",
    "deferred",
    "device_name",
    "forward_strides",
    "holds",
    "hookimpl",
    "native_order",
    "no_nulls",
    "whole_elements",
]
