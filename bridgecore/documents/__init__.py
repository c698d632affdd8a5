"""Typed records that stack into one batch, and unstack again. See docs/documents.md."""

from bridgecore import register
from bridgecore._types.shape import Shape
from bridgecore.documents import _declarations
from bridgecore.documents._array import DocumentArray
from bridgecore.documents._document import Document
from bridgecore.documents._storage import StackedError

__all__ = ["Document", "DocumentArray", "Shape", "StackedError"]

register(_declarations)
