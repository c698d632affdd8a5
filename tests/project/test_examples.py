"""The examples, run as a user runs them."""

import pytest

from support.environment import ASKED, ROOT
from support.frameworks import NAMES


@pytest.fixture
def example(python):
    return lambda name: python(
        f"import runpy; runpy.run_path({str(ROOT / 'examples' / name)!r}, run_name='__main__')"
    )


def test_image(example):
    output = example("image.py")
    assert output.endswith("All 819,840 values came back unchanged.")
    assert all(f" to {name}: " in output for name in NAMES)


def test_weights(example):
    assert set(example("weights.py").splitlines()) == {
        f"torch.{dtype} through {name}: 122 tensors, bit for bit"
        for dtype in ("float32", "bfloat16")
        for name in NAMES
        if name != "torch"
    }


def test_own_kind(example):
    lines = dict(line.split(" ", 1) for line in example("own_kind.py").splitlines())
    towns, crops = " ['Ely', 'Rye']", " ['oats', 'peas']"
    labels = {"pandas": towns + crops, "xarray": towns + crops, "polars": crops, "pyarrow": crops}
    labels["datasets"] = crops
    assert lines == {name: "[[0.25, 0.75], [0.75, 0.25]]" + labels.get(name, "") for name in lines}
    shown = {name.partition(".")[0].removeprefix("py") for name in lines}
    assert shown >= {*ASKED, "array_api_strict"} - {"ray", "keras", "cuda", "cupy"}


def test_tfidf(example):
    lines = example("tfidf.py").splitlines()
    assert [line.partition(":")[0] for line in lines[1:]] == ["torch", "tensorflow"]
    assert all(line.endswith("equal to SciPy's") for line in lines[1:])


@pytest.mark.needs("jax")
def test_state_dict(example):
    assert example("state_dict.py").endswith("the outputs are identical.")


def test_documents(example):
    loss, *handed = example("documents.py").splitlines()
    first, last = map(float, loss.removeprefix("loss: ").split(" to "))
    assert last < first / 10
    names = [name for name in ("jax", "tensorflow") if name in NAMES]
    assert handed == [f"{name}: (10, 3, 224, 224), 'picture 9'" for name in names]


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_kv_cache(example):
    cache, text = example("kv_cache.py").splitlines()
    assert cache == "DynamicCache of 6 layers, in jax"
    assert text.endswith("the tokens and logits are identical.")
