"""Pickles that earlier versions wrote load whole, and work as new values do."""

import io
import json
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import bridgecore
from bridgecore import CsrTensor, NoRouteError, Schema, concat, convert, framework_of
from bridgecore.documents import DocumentArray
from bridgecore.stored import VERSION, restore
from stored import samples
from support.frameworks import make, read


@pytest.fixture(params=[(v, p) for v in range(VERSION + 1) for p in (4, 5)], ids=str)
def load(request):
    version, protocol = request.param
    folder = Path(__file__).parent / f"version{version}"
    # These hold bfloat16's dtype, and NumPy overwrites the process's own with an older release's.
    own = pickle.dumps(np.dtype(ml_dtypes.bfloat16))
    yield lambda name: pickle.loads((folder / f"{name}.{protocol}.pickle").read_bytes())
    pickle.loads(own)


def again(value):
    return pickle.loads(pickle.dumps(value))


def test_tensors(load):
    tensors, fresh = load("core")["tensors"], samples.tensors()
    assert list(tensors) == list(fresh)
    for name, tensor in tensors.items():
        assert (type(tensor), tensor.dtype) == (type(fresh[name]), fresh[name].dtype)
        assert convert(again(tensor), "numpy").tolist() == samples.MATRIX
        tensor.data[...] *= 2
        assert (convert(tensor, "numpy") / 2).tolist() == samples.MATRIX


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("to", ["tensor", CsrTensor])
def test_a_new_pickle_leaves_the_reader_s_dtypes_alone(to, rows):
    dtype = np.dtype(ml_dtypes.bfloat16)
    before, state = pickle.dumps(dtype), dtype.__reduce__()[2]
    tensor = convert(np.ones((rows, 2), dtype), to)
    try:
        dtype.__setstate__((*state[:-1], state[-1] ^ 16))  # Releases differ in this flag.
        written = pickle.dumps(tensor)
        dtype.__setstate__(state)
        assert pickle.loads(written).dtype == dtype
        assert pickle.dumps(dtype) == before
    finally:
        dtype.__setstate__(state)


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_bridged_functions_and_plans(python, version, protocol):
    path = Path(__file__).parent / f"version{version}" / f"calls.{protocol}.pickle"
    code = f"""
        import pickle, numpy
        stored = pickle.load(open({str(path)!r}, "rb"))
        print(stored["bridged"](numpy.array([-2])), stored["plan"].bytes_copied)
    """
    assert python(code) == "[2] 8"


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("version", range(3, VERSION + 1))
def test_the_options_of_a_bridged_function(version, protocol):
    path = Path(__file__).parent / f"version{version}" / f"options.{protocol}.pickle"
    stored = pickle.loads(path.read_bytes())
    assert stored.__reduce__() == samples.options().__reduce__()
    assert stored(np.array([-2])).dtype == "float32"


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_ragged_tensors_and_pads(version, protocol):
    path = Path(__file__).parent / f"version{version}" / f"ragged.{protocol}.pickle"
    stored, fresh, rows = pickle.loads(path.read_bytes()), samples.ragged(), samples.ROWS
    for values in (stored, again(stored)):
        assert (values["rows"].tolist(), values["rows"].dtype) == (rows, "int16")
        assert values["nested"].tolist() == [rows[:1], rows[1:]]
        assert (values["pad"], values["batch"]) == (fresh["pad"], fresh["batch"])
        assert convert(values["batch"].ids, pad=values["pad"])[0][2].tolist() == [-1, -1, -1, 3]
        values["rows"].values[0] = 7


def test_examples_and_schemas(load):
    stored, fresh = load("core"), samples.example()
    assert stored["schema"] == again(stored["schema"]) == samples.schema()
    for example in (stored["example"], again(stored["example"])):
        assert (example.schema, example.padding, example.num_rows) == (fresh.schema, 1, 2)
        for name in ("label", "time", "dense", "nulls"):
            assert example[name].tolist() == fresh[name].tolist()
        assert example["text"] == ["a", None]
        assert convert(example["sparse"], "numpy").tolist() == samples.MATRIX
        example["dense"][0, 0] = 5
        assert convert(example, copy=True)["dense"][0].tolist() == [5, 1, 0]


@pytest.mark.parametrize(
    "framework", [pytest.param(name, marks=pytest.mark.needs(name)) for name in samples.POSTS]
)
def test_documents_and_batches(load, framework):
    stored, fresh, cls = load(framework), samples.documents(framework), samples.POSTS[framework]
    assert stored == again(stored) == fresh
    for name in ("document", "live row"):
        stored[name].score = 4.0
        assert (type(stored[name]), framework_of(stored[name].score)) == (cls, framework)
    for name in ("rows", "columns", "slice"):
        batch = stored[name]
        assert (type(batch), batch.is_stacked()) == (type(fresh[name]), name != "rows")
        part = batch[:1]
        batch[0], batch[1].image.pixels = samples.post(cls, 7), np.float32([8, 8])
        assert part == fresh[name][:1]
        assert read(concat([batch, part]).image.pixels)[:2].tolist() == [[7, -7], [8, 8]]
        assert batch.unstack().stack()[0] == samples.post(cls, 7)
    stored["empty"].append(stored["document"])
    assert stored["empty"].stack().text == ["t1"]


def test_a_schema_with_an_extra_code_as_a_pickle_and_as_json():
    folder, fresh = Path(__file__).parent, samples.open_schema()
    for protocol in (4, 5):
        stored = (folder / "version3" / f"open_schema.{protocol}.pickle").read_bytes()
        assert pickle.loads(stored) == fresh
    stored = json.loads((folder / "schema1.json").read_text())
    assert (Schema.from_dict(stored), fresh.to_dict()) == (fresh, stored)
    assert convert({"city": ["Rome"]}, schema=Schema.from_dict(stored)["city"])["city"] == [2]
    with pytest.raises(NoRouteError, match=r"version 2.*Upgrade bridgecore"):
        Schema.from_dict({"version": 2})


def our_names(value, protocol):
    """Return the paths in bridgecore that loading the value's pickle looks up."""
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Reader(io.BytesIO(pickle.dumps(value, protocol))).load()
    return {name for name in names if name.startswith("bridgecore")}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    "framework", [pytest.param(name, marks=pytest.mark.needs(name)) for name in samples.POSTS]
)
def test_a_new_pickle_has_a_version_and_names_only_public_paths(framework, protocol):
    public = {f"bridgecore.{name}" for name in bridgecore.__all__}
    public |= {"bridgecore.stored.restore", "bridgecore.documents.DocumentArray"}
    public |= {"bridgecore.documents.Document"}
    values = [*samples.tensors().values(), *samples.documents(framework).values()]
    values += [samples.example(), samples.schema(), samples.schema()[0], DocumentArray()]
    for value in [*values, *samples.calls().values(), *samples.ragged().values()]:
        function, (version, *_) = value.__reduce_ex__(protocol)
        assert (function, version) == (restore, VERSION)
        assert our_names(value, protocol) <= public
    assert again(DocumentArray[samples.Post]) is DocumentArray[samples.Post]


@pytest.mark.needs("mxnet")
def test_mxnet_s_scalars_name_only_public_paths():
    document = convert(samples.post(samples.Post, 3), like=make("mxnet", [1], "float32"))
    assert our_names(document, 4) == {"bridgecore.stored.restore"}
    assert (framework_of(again(document).score), again(document)) == ("mxnet", document)


def test_a_newer_version_is_refused():
    with pytest.raises(NoRouteError, match=f"version {VERSION + 1}.*Upgrade bridgecore"):
        restore(VERSION + 1, "something new")
    with pytest.raises(NoRouteError, match="unknown format"):
        restore(VERSION, "something new")


@pytest.mark.parametrize("version", range(VERSION + 1))
def test_a_pickle_loads_before_anything_is_imported(python, version):
    folder = Path(__file__).parent
    code = f"""
        import pickle, sys
        sys.path.insert(0, {str(folder.parent)!r})
        for name in ("core", "numpy"):
            with open(rf"{folder}/version{version}/{{name}}.4.pickle", "rb") as file:
                print(len(pickle.load(file)))
    """
    assert python(code).split() == ["3", "6"]
