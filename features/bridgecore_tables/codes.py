"""Codes that mean the same in every batch, on every worker."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array
from bridgecore_tables.column import TEXT, Chunk, Column, stored
from bridgecore_tables.objects import from_objects, objects_of
from bridgecore_tables.schema import Attribute
from bridgecore_tables.vocabularies import vocabulary

_UNSEEN, _NULL = -1, -2
_ENCODED = "its categories are encoded"
_WHOLE_NUMBER = re.compile(r"\s*\+?\d+(\.0*)?\s*")


def encoded(column: Column, attribute: Attribute) -> Column:
    """Return the int64 codes that the column's values have in the attribute. A null stays null."""
    if column.shape:
        raise LossError(
            f"{column.title} has several values in a row, so it has no categories. "
            "Declare none for it."
        )
    if (result := _all_found(column, attribute)) is not None:
        return stored(column.name, "int64", result, None, obstacle=_ENCODED, exact=True)
    words, places, nulls = _words_of(column)
    known = np.append(_looked_up(column, words, attribute.codes), _NULL)
    result = known.take(places)
    if nulls is not None:
        result[nulls] = _NULL
    if result.min(initial=0) >= 0:
        return stored(column.name, "int64", result, None, obstacle=_ENCODED, exact=True)
    if (unseen := result == _UNSEEN).any():
        row = int(unseen.argmax())
        _check_unseen(column, attribute, words[[places[row]]].tolist()[0], row)
        result[unseen] = len(attribute.codes)
    nulls = result == _NULL
    result[nulls] = 0
    gaps = nulls if nulls.any() else None
    return stored(column.name, "int64", result, gaps, obstacle=_ENCODED, exact=True)


def _all_found(column: Column, attribute: Attribute) -> Array | None:
    """Return the codes of Arrow's text without making Python objects, if each row has one."""
    words = _vocabulary_of(attribute)
    is_text = column.arrow is not None and column.dtype == words.dtype == "string"
    # Arrow hashes all the categories for each call.
    if not is_text or column.arrow.null_count or words.length > 4 * column.length:
        return None
    import pyarrow as pa
    import pyarrow.compute as pc

    if (known := vars(attribute).get("_arrow")) is None:
        try:
            known = vars(attribute)["_arrow"] = pa.array(attribute.categories, pa.large_string())
        except UnicodeError:
            return None
    found = pc.index_in(column.arrow.cast(known.type), known)
    return None if found.null_count else found.to_numpy().astype(np.int64)


def _check_unseen(column: Column, attribute: Attribute, word: object, row: int) -> None:
    """Raise unless there is a code for it. Values of another type would all get that code."""
    own, known = (column.vocabulary or column).dtype, _vocabulary_of(attribute)
    is_other = own != known.dtype and (own in TEXT or known.dtype in TEXT)
    if is_other and known.length > known.nullable and known.dtype != "object":
        fix = f"They are {known.dtype}, and the column is {own}. Give it their type."
        fix += " To turn codes into labels, convert to a table." * (own in NUMERIC)
    elif attribute.unknown == "error":
        fix = "List it among them, or make a schema with unknown='extra'."
    else:
        return
    raise LossError(
        f"{column.title} has {word!r} in row {row}, which is not among its "
        f"{len(attribute.codes)} categories. {fix}"
    )


def labelled(codes: Column, attribute: Attribute) -> Column:
    """Return a column of codes as the attribute's categories, or raise for a code that it lacks."""
    if not codes.dtype.startswith(("int", "uint")) or codes.shape:
        raise LossError(
            f"{codes.title} has categories, so it must be a vector of integer codes, not "
            f"{codes.dtype}. Pass the codes, or declare no categories."
        )
    count, start = _vocabulary_of(attribute).length, 0
    for values, nulls in codes.chunks():
        odd = ((values < 0) | (values >= count)) & (True if nulls is None else ~nulls)
        if odd.any():
            raise LossError(
                f"{codes.title} has the code {values[odd.argmax()]} in row {start + odd.argmax()}"
                f", and only {len(attribute.codes)} categories. Declare them all, or mask the row."
            )
        start += len(values)
    return as_categories(codes, attribute)


def as_categories(codes: Column, attribute: Attribute) -> Column:
    """Return what `labelled` does, for codes that are known to be the attribute's."""
    facts = {"declared": True, "ordered": attribute.ordered, "arrow": None, "native": None}
    return codes.replaced(
        dtype="category", vocabulary=_vocabulary_of(attribute).replaced(), **facts
    )


def _vocabulary_of(attribute: Attribute) -> Column:
    """Return the categories as a column. The code for unknown ones is a null at its end."""
    # The attribute keeps it, so that a server describes a large vocabulary once.
    known: Column | None = vars(attribute).get("_vocabulary")
    if known is None:
        words, extra = attribute.categories or (), attribute.unknown == "extra"

        def describe() -> tuple[Column, int]:
            values, nulls = objects_of(words + (None,) * extra), np.ones(1, bool) if extra else None
            return from_objects(None, values) if words else stored(None, "string", values, nulls), 0

        known = vars(attribute)["_vocabulary"] = vocabulary((id(words), extra), words, describe)[0]
    return known


def could_be_labels(attribute: Attribute) -> bool:
    """Return whether a category is a number or spells one, and so could be taken for a code."""
    dtype = _vocabulary_of(attribute).dtype
    if dtype in TEXT:
        return dtype == "string" and any(map(_WHOLE_NUMBER.fullmatch, attribute.codes))
    return dtype in NUMERIC or any(isinstance(word, (int, float)) for word in attribute.codes)


def words_in(column: Column, rows: int) -> set[Any]:
    """Return the values in the column's first rows."""
    words, places, nulls = _words_of(column)
    places = places[:rows] if nulls is None else places[:rows][~nulls[:rows]]
    is_used = np.zeros(len(words) + 1, bool)
    is_used[places] = True
    return set(words[is_used[:-1]].tolist()) - {None}


def _words_of(column: Column) -> tuple[Array, Array, Array | None]:
    """Return the column's values, each row's place among them, and nulls. Place -1 is null too."""
    if column.arrow is not None and column.dtype in TEXT and column.length:
        chunks = column.arrow.dictionary_encode()
        array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        places = array.indices.fill_null(-1) if array.null_count else array.indices
        return objects_of(array.dictionary.to_pylist()), places.to_numpy(), None
    values, nulls = column.whole()
    if column.vocabulary is not None:
        return *_used_words(column.vocabulary, values, nulls), nulls
    if values.dtype.hasobject:
        return values, np.arange(len(values)), nulls
    return *np.unique(values, return_inverse=True), nulls


def _used_words(known: Column, codes: Array, nulls: Array | None) -> tuple[Array, Array]:
    """Return words, and each row's place in them. Small tables may share a huge vocabulary."""
    present = slice(None) if nulls is None else ~nulls
    places = np.full(len(codes), -1)
    if known.length <= len(codes):
        places[present] = codes[present]
        return known.whole().with_nones(), places
    used, places[present] = np.unique(codes[present], return_inverse=True)
    if known.arrow is not None:
        from bridgecore_tables.arrow import from_arrow

        return from_arrow(None, known.arrow.take(used)).whole().with_nones(), places
    words, gaps = known.whole()
    return Chunk(words[used], None if gaps is None else gaps[used]).with_nones(), places


def _looked_up(column: Column, words: Array, codes: Mapping[Any, int]) -> Array:
    try:
        return np.fromiter(map(codes.get, words.tolist(), repeat(_UNSEEN)), np.int64, len(words))
    except TypeError:
        raise LossError(
            f"{column.title} holds lists or dicts, which cannot be categories. Declare none for it."
        ) from None
