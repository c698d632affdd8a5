"""Converting field by field gives what the walk gives, and a constructor serves every subclass."""

from __future__ import annotations

import itertools
import pickle
from typing import Any

import numpy as np
import pytest

from bridgecore import BridgeError, LossError, NoRouteError, concat, convert, framework_of
from bridgecore.documents import Document, DocumentArray
from bridgecore_numpy import NdArray
from support.documents import f4
from support.frameworks import NAMES, make, read


class Note(Document):
    first: NdArray
    second: NdArray | None
    anything: Any = None


class Page(Document):
    note: Note | None
    text: str = ""


def described(value, ids):
    """Return the classes, the values, and which parts are one object."""
    if isinstance(value, DocumentArray) and not value.is_stacked():
        return type(value), [described(document, ids) for document in value]
    if isinstance(value, (Document, DocumentArray)):
        fields = getattr(value, "_document_type", value)._spec.fields
        return type(value).__name__, [described(getattr(value, name), ids) for name in fields]
    if isinstance(value, list):
        return [described(child, ids) for child in value]
    if not hasattr(value, "shape"):
        return value
    array, place = read(value), ids.setdefault(id(value), (len(ids), value))[0]
    return framework_of(value), array.dtype, array.tolist(), place


def outcome(value, to, **options):
    try:
        result = convert(value, to, **options)
    except BridgeError as error:
        return type(error), str(error)
    return result is value, described(result, {})


def samples():
    def note(value=1, **others):
        return Note(first=f4([value, 2]), **others)

    one, tied = note(), f4([3, 4])
    pages = [
        [],
        [Page(note=None)],
        [Page(note=note(i, second=np.arange(2)), text=f"t{i}") for i in range(5)],
        [Page(note=note()), Page(note=None)],
        [Page(note=note(second=f4(1))), Page(note=note())],
        [Page(note=one), Page(note=one)],
        [Page(note=one)] * 2,
        [Page(note=Note(first=tied, second=tied[...]))] + [Page(note=note()) for _ in range(4)],
        [Page(note=note(anything=[f4(1), "a"])), Page(note=note(anything=["b"]))],
        [Page(note=note(), text="a"), Page(note=note(), text=f4(5))],
        [Page(note=note()), Page(note=note(1e30))],
    ]
    for documents in pages:
        yield from documents[:2]
        yield DocumentArray[Page](documents)
        try:
            stacked = DocumentArray[Page](documents).stack()
        except LossError:
            continue
        yield from (stacked, stacked[1:], *stacked[:1])
    columns = DocumentArray[Note]([note(), note()]).stack()
    columns.second = columns.first
    yield columns


@pytest.mark.parametrize("to", [None, *NAMES])
@pytest.mark.parametrize(
    "options", [{}, {"copy": True}, {"copy": False}, {"dtype": "float16"}, {"dtype": "int8"}]
)
def test_a_plan_agrees_with_the_walk(to, options):
    for value in samples():
        walked = outcome(value, to, keep=(slice,), **options)
        assert outcome(value, to, **options) == walked == outcome(value, to, **options)


def test_converted_batches_share_no_row_of_text(fw, posts):
    source = posts.stack()
    result = convert(source, copy=True)
    part, whole = source[[0, 1]], concat([source, result])
    source[0].text, result[1].text, part[0].text = "source", "result", "part"
    assert (source.text[:2], result.text[:2]) == (["source", "t1"], ["t0", "result"])
    assert (part.text, whole.text[3:6]) == (["part", "t1"], ["t3", "t0", "t1"])
    assert pickle.loads(pickle.dumps(convert(result, copy=True))) == result


def test_an_array_that_is_written_among_text_is_converted(fw, posts):
    convert(posts.stack(), dtype="float16")
    posts[2].text = make(fw.name, [1], "float32")
    assert read(convert(posts, dtype="float16").text[2]).dtype == "float16"


def test_subclasses_keep_their_own_constructors():
    class Counted(Document):
        def __init__(self, **values):
            super().__init__(**values | {"text": "counted"})

    class Longer(Page):
        number: int = 0

    class Short(Page):
        count: int

        def __init__(self, count):
            super().__init__(count=count)

    class Mixed(Page, Counted):
        pass

    for _ in range(2):
        assert vars(Page()) == {"note": None, "text": ""}
        assert (Longer(number=2).number, Short(3).count, Mixed().text) == (2, 3, "counted")
    with pytest.raises(NoRouteError, match="Page has no field 'number'"):
        Page(text="", number=1)


@pytest.mark.parametrize(
    "axes", [(), (2,), (None, 2), ("n", "n"), (..., 2), ("n", ..., 2, "m"), (...,), (1, "m", ...)]
)
def test_building_checks_shapes_as_assigning_does(fw, axes):
    annotations = {"first": fw.field["n", ...] | None, "second": fw.field[axes] | None}
    cls = type("Shaped", (Document,), {"__annotations__": annotations})

    def error_of(call, *arguments, **values):
        try:
            call(*arguments, **values)
        except LossError as error:
            return str(error)

    shapes = [shape for rank in range(4) for shape in itertools.product((1, 2), repeat=rank)]
    tensors = [make(fw.name, np.ones(shape), "float32") for shape in shapes]
    for first, second in itertools.product([None, *tensors[1:3]], [None, *tensors] * 2):
        assigned = error_of(setattr, cls(first=first), "second", second)
        assert error_of(cls, first=first, second=second) == assigned


def test_a_field_s_name_is_never_read_as_code():
    names = [
        "self",
        "values",
        "class",
        "a b",
        "{it's}",
        "a'); import os",
        'b"]\n1/0',
        "x for x in 1/0",
    ]
    cls = type("Odd", (Document,), {"__annotations__": dict.fromkeys(names, NdArray)})
    batch = DocumentArray[cls]([cls(**dict.fromkeys(names, (1, 2)))])
    assert [batch[name][0].tolist() for name in names] == [[1, 2]] * len(names)


def test_a_used_class_is_copied_to_another_process(python):
    cloudpickle = pytest.importorskip("cloudpickle")

    class Local(Document):
        tensor: NdArray[2]

    DocumentArray[Local]([Local(tensor=[1, 2])]).stack()[0].tensor = [3, 4]
    code = f"import pickle; print(pickle.loads({cloudpickle.dumps(Local)})(tensor=[5, 6]).tensor)"
    assert python(code) == "[5 6]"
