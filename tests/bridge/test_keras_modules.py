"""`bridge_module` to Keras. The other backends run this file again, in a process of their own."""

import re
import warnings
from collections import UserDict
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bridgecore import NoRouteError, bridge_module, convert, write_back
from support.environment import AVAILABLE

pytestmark = [
    pytest.mark.needs("torch", "jax", "tensorflow", "ecosystem"),
    pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning"),
]
if "ecosystem" in AVAILABLE:
    import keras
    from torch import nn

    from support import nets

X, Y = np.split(np.random.default_rng(0).normal(size=(8, 6)).astype("float32"), [4], axis=1)


@pytest.fixture(params=["TorchNet", "FlaxNet"])
def make(request):
    return getattr(nets, request.param)


def close(actual, expected):
    np.testing.assert_allclose(keras.ops.convert_to_numpy(actual), expected, rtol=1e-4, atol=1e-5)


def fit(model, epochs):
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model.fit(X, Y, epochs=epochs, shuffle=False, verbose=0).history["loss"]


def test_fit_save_and_load(make, tmp_path):
    source, twin = make(), make()
    before, layer = nets.values_of(source), bridge_module(source, "keras")
    assert {x.path for x in layer.weights} == {
        f"{layer.name}/{n}".replace(".", "/") for n in before
    }
    model = keras.Sequential([keras.Input((4,)), layer])
    assert model.output_shape == (None, 2)
    close(fit(model, 3), nets.sgd_steps(twin, X, Y, 3))
    np.testing.assert_equal(nets.values_of(source), before)
    write_back(source, layer)
    for name, expected in nets.values_of(twin).items():
        close(nets.values_of(source)[name], expected)

    model.save(path := tmp_path / "model.keras")
    with pytest.raises(Exception, match="safe_mode=False"):
        keras.saving.load_model(path)
    loaded = keras.saving.load_model(path, safe_mode=False)
    close(loaded.predict(X, batch_size=5, verbose=0), keras.ops.convert_to_numpy(model(X)))
    assert len(loaded.trainable_weights) == len(model.trainable_weights) == 5


def test_modes_and_seeds(make):
    results = []
    for _ in range(2):
        source = make(0.5)
        keras.utils.set_random_seed(1)
        layer = bridge_module(source, "keras")
        results += [keras.ops.convert_to_numpy(layer(X, training=True)) for _ in range(2)]
    close(results[0], results[2])
    assert not np.allclose(results[0], results[1])
    before, expected = layer.get_weights(), keras.ops.convert_to_numpy(layer(X))
    layer.trainable = False
    close(layer(X, training=True), expected)
    np.testing.assert_equal(layer.get_weights(), before)


def test_frozen_weights_stay_and_earlier_layers_train():
    net = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))
    layer = bridge_module(net, "keras")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), layer])
    model.trainable = True
    before = model.get_weights()
    fit(model, 1)
    changed = [(x != y).any() for x, y in zip(model.get_weights(), before, strict=True)]
    assert changed == [x.trainable for x in model.weights] == [True] * 4 + [False] * 2


def pooled(self, *, ids, kept, scale):
    tokens = self.table(ids) * kept[..., None]
    return UserDict(tokens=tokens, pooled=tokens.sum(1) * float(scale))


def test_keywords_and_open_axes():
    net = nets.Forward(pooled, table=nn.Embedding(5, 3))
    ids, mask = keras.Input((None,), dtype="int32"), keras.Input((None,))
    outputs = bridge_module(net, "keras")(ids=ids, kept=mask, scale=2.0)
    assert {n: x.shape for n, x in outputs.items()} == {
        "tokens": (None, None, 3),
        "pooled": (None, 3),
    }
    inputs = [np.int32([[1, 2]]), np.float32([[1, 0]])]
    result = keras.Model([ids, mask], outputs).predict(inputs, verbose=0)
    close(result["pooled"], 2 * net.table.weight.detach().numpy()[1:2])
    each_step = keras.layers.TimeDistributed(bridge_module(nn.Linear(4, 2), "keras"))
    assert each_step(keras.Input((3, 4))).shape == (None, 3, 2)


def test_a_module_that_does_not_pickle_still_saves_its_weights(tmp_path):
    def build():
        net = nets.Forward(lambda self, x: self.inner(x), inner=nn.Linear(4, 2))
        return keras.Sequential([keras.Input((4,)), bridge_module(net, "keras")])

    model, other = build(), build()
    with pytest.raises(NoRouteError, match="save_weights"):
        model.save(tmp_path / "model.keras")
    model.save_weights(path := tmp_path / "model.weights.h5")
    other.load_weights(path)
    np.testing.assert_equal(other.get_weights(), model.get_weights())


def test_the_documented_callback_resumes_each_batch_once():
    from torch.utils.data import DataLoader

    from bridgecore.streams import Stream, TableReader

    def as_loader(reader):  # The other backends' processes have no TensorFlow.
        pairs = Stream(reader).map(lambda batch: (batch["x"], batch["y"]))
        return SimpleNamespace(map=lambda _: DataLoader(convert(pairs, "torch"), batch_size=None))

    def loss(y, predicted):
        with suppress(Exception):  # It is traced first.
            seen.append(keras.ops.convert_to_numpy(y).ravel().tolist())
        return predicted

    def saved(**options):
        states.append(TableReader.state_dict(reader, **options))
        return states[-1]

    page = (Path(__file__).parents[2] / "docs/resuming.md").read_text()
    recipe, seen, states = {"make_tf_dataset": as_loader}, [], []
    exec(re.search(r"```python\n(import keras.*?)```", page, re.DOTALL)[1], recipe)
    reader = TableReader({"x": X[:6], "y": np.arange(6)}, 2, shuffle=True)
    expected, reader.state_dict = [batch["y"].tolist() for _ in "12" for batch in reader], saved
    for taken in (0, 1, 3):
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", loss, run_eagerly=True)
        with warnings.catch_warnings(action="ignore"):
            recipe["train"](model, reader, 2, states[taken - 1] if taken else None)
        assert [y for y in seen if y in expected] == expected[taken:]
        seen.clear()


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend(python, backend):
    code = f"""
        import sys, pytest
        sys.modules["tensorflow"] = None  # Keras does not need it, and it is slow to import.
        sys.exit(pytest.main([{__file__!r}, "-q", "-k", "not another_backend"]))
    """
    assert "8 passed" in python(code, KERAS_BACKEND=backend)
