"""Documents and batches join `convert`, `stack` and `concat` as containers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import countOf, iadd
from typing import Any

from bridgecore import BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import current_graph
from bridgecore_documents.array import DocumentArray
from bridgecore_documents.batches.plans import Joiner, joiner_for
from bridgecore_documents.batches.uneven import RAGGED, Uneven
from bridgecore_documents.document import Document, trusted
from bridgecore_documents.fields import Field, in_field
from bridgecore_documents.ragged import RaggedColumn, as_column
from bridgecore_documents.storage import Stacked, Unstacked


def rebuild_document(document: Document, values: dict[str, Any]) -> Document:
    """Return a document of the converted values."""
    return trusted(document._spec.cls, values)


def children(batch: DocumentArray[Any]) -> dict[Any, Any]:
    """Return the columns of a stacked batch, or else its documents."""
    if isinstance(storage := batch._storage, Stacked):
        return {name: storage.get(field) for name, field in storage.spec.fields.items()}
    return dict(enumerate(batch))


def rebuild_batch(batch: DocumentArray[Any], children: dict[Any, Any]) -> DocumentArray[Any]:
    """Return a batch of the converted children, in the same mode."""
    spec = batch._storage.spec
    if not batch.is_stacked():
        return DocumentArray._over(Unstacked(spec, list(children.values())), type(batch))
    columns = {
        name: child._storage if name in spec.nested and child is not None else as_column(child)
        for name, child in children.items()
    }
    return DocumentArray._over(Stacked(spec, len(batch), columns), type(batch))


def join_documents(how: str, documents: Sequence[Any], options: dict[str, Any]) -> Any:
    """Return the documents as a stacked batch."""
    if how != "stack":
        raise NoRouteError("Documents have no rows to concatenate. Use stack.")
    if options["dtype"] is not None:  # It may allow the rounding that mixed dtypes need.
        documents = convert(list(documents), dtype=options["dtype"])
    batch = DocumentArray.collate(documents, pad=options.get("pad"))
    given = {name: item for name, item in options.items() if item is not None and name != "pad"}
    return convert(batch, **given) if given else batch


def join_batches(how: str, batches: Sequence[Any], options: dict[str, Any]) -> Any:
    """Return the batches' rows as one stacked batch."""
    if how != "concat":
        raise NoRouteError("Batches do not stack into a batch of batches. Use concat.")
    model = batches[0]
    is_alike = countOf(map(type, batches), type(model)) == len(batches)
    parts: list[Any] = [batch._storage for batch in batches] if is_alike else [None]
    for part in parts:
        if type(part) is not Stacked or part.spec is not parts[0].spec or not part.length:
            model, parts = _as_stacked(batches)
            break
    joiner = joiner_for(current_graph(), "concat", options).in_container
    return DocumentArray._over(_concatenated(parts, joiner), type(model))


def _as_stacked(batches: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return the first batch that has a type, and the columns of those that have rows."""
    typed = [
        b for b in batches if isinstance(b, DocumentArray) and b._storage.spec.cls is not Document
    ]
    model = (typed or batches)[0]
    spec = model._storage.spec
    for index, batch in enumerate(batches):
        if not (
            isinstance(batch, DocumentArray) and batch._storage.spec.cls in (spec.cls, Document)
        ):
            raise NoRouteError(f"Batch {index} is no batch of {spec.cls.__name__}. Pass one type.")
    storages = [batch._storage for batch in [*filter(len, typed)] or [model]]
    parts = [storage for storage in storages if isinstance(storage, Stacked)]
    layout = {name: RAGGED for part in parts for name in part.ragged_fields()}
    uneven = Uneven(None, layout) if layout else None
    return model, [each if isinstance(each, Stacked) else each.stacked(uneven) for each in storages]


def _concatenated(parts: Sequence[Stacked], joiner: Joiner) -> Stacked:
    spec, by_plan = parts[0].spec, joiner.by_plan
    joined: dict[str, Any] = {}
    for name, field in spec.fields.items():
        columns = [part.columns[name] for part in parts]
        try:
            if type(field) is Field:
                joined[name] = reduce(iadd, columns, [])
            elif (whole := by_plan(columns)) is not NotImplemented:
                joined[name] = whole
            elif type(None) in (types := {*map(type, columns)}):
                if len(types) > 1:
                    raise LossError("It is None in only some batches. Give it a value in all.")
                joined[name] = None
            elif Stacked in types:
                joined[name] = _concatenated(columns, joiner)
            elif RaggedColumn in types:
                rows = [part.finished()[name] for part in parts]
                rows = [getattr(c, "tensor", None) or convert(c, RAGGED) for c in rows]
                joined[name] = as_column(joiner.join(rows))
            else:
                joined[name] = joiner.join([part.finished()[name] for part in parts])
        except BridgeError as error:
            raise in_field(error, name) from error.__cause__
    return Stacked(spec, sum([part.length for part in parts]), joined, joined)
