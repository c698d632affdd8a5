"""Checks documents as they enter a batch, and before they are stacked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import countOf
from typing import Any

from bridgecore import BridgeError
from bridgecore.extend import Structure, Walk, current_graph, located
from bridgecore_documents.document import Document, kept


def checked(
    documents: Iterable[Any], cls: type[Document], start: int = 0, make: Callable[..., Any] = kept
) -> list[Any]:
    """Return the documents as plain ones of that class, or raise with the row."""
    items = list(documents)
    if countOf(map(type, items), cls) == len(items):
        return items
    done: list[Document] = []
    try:
        done.extend(make(item, cls) for item in items)
    except BridgeError as error:
        raise located(error, f"In row {start + len(done)}") from None
    return done


def check_nesting(root: Document) -> None:
    """Refuse nested documents that form a cycle, or would need too many columns."""

    def split(document: Document) -> tuple[list[str], list[Any]]:
        names = [name for name in document._spec.nested if getattr(document, name) is not None]
        return names, [getattr(document, name) for name in names]

    walk, nested = Walk(current_graph(), root), Structure(split, lambda *_: None)
    walk.check_repeats("Leave the batch unstacked.")

    def visit(document: Document) -> None:
        walk.descend(document, nested, visit)

    visit(root)
