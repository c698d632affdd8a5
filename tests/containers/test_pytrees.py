"""Registered pytrees, boxes and random keys, on the libraries' own objects."""

import os
import textwrap
import types

import numpy as np
import pytest

import bridgecore
from bridgecore import (
    LossError,
    NoRouteError,
    bridge,
    concat,
    convert,
    explain,
    framework_of,
    stack,
)
from bridgecore.streams import Stream
from support.frameworks import NAMES, torch

if "jax" in NAMES:
    import jax


def pair_class():
    class Pair:
        def __init__(self, first, unit="m"):
            self.first, self.unit = first, unit

    return Pair


def register(cls, registry):
    if registry == "jax":
        key = jax.tree_util.GetAttrKey("first")
        jax.tree_util.register_pytree_with_keys(
            cls, lambda x: ([(key, x.first)], x.unit), lambda unit, items: cls(*items, unit)
        )
    else:
        pytree = torch.utils._pytree
        pytree.register_pytree_node(
            cls,
            lambda x: ([x.first], x.unit),
            lambda items, unit: cls(*items, unit),
            flatten_with_keys_fn=lambda x: ([(pytree.GetAttrKey("first"), x.first)], x.unit),
        )


REGISTRIES = [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "torch")]


@pytest.mark.parametrize("registry", REGISTRIES)
def test_a_class_is_a_container_from_when_it_is_registered(registry):
    cls = pair_class()
    x = cls(np.ones(2, "f4"))
    for call in (lambda: convert([x], registry), lambda: stack([x, x])):
        with pytest.raises(NoRouteError, match="left behind"):
            call()
    register(cls, registry)
    (y,) = convert([x], registry)
    assert (type(y), framework_of(y.first), y.unit, framework_of(x.first)) == (
        cls, registry, "m", "numpy"
    )  # fmt: skip
    assert convert(y, registry) is y
    assert convert(x, dtype={"first": "int8"}).first.dtype == "i1"
    assert explain(x, registry).steps[0].path == ".first"
    assert concat([x, x]).first.shape == (4,)
    with pytest.raises(LossError, match="Items 0 and 1 differ in static data"):
        stack([x, cls(x.first, "km")])
    (copied,) = Stream(iter([x])).prefetch()
    assert not np.shares_memory(copied.first, x.first)


@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize("registry", REGISTRIES)
@pytest.mark.parametrize("check", [np.asarray, lambda x: x.flags and x])
def test_a_pytree_that_undoes_or_refuses_the_conversion(registry, check):
    class Strict(pair_class()):
        def __init__(self, first, unit="m"):
            super().__init__(check(first), unit)

    register(Strict, registry)
    x = {"a": Strict(np.ones(2, "f4"))}
    with pytest.raises(NoRouteError, match=r"At \['a'\]: .*pytree that .*container\(Strict\)"):
        convert(x, registry)
    bridgecore.container(Strict)
    assert framework_of(convert(x, registry)["a"].first) == registry


@pytest.mark.needs("jax")
def test_random_keys_move_and_copy_and_are_spared():
    key = jax.random.key(3)
    x = {"key": key, "w": jax.numpy.ones(2)}
    assert convert(x, dtype="float16")["key"] is key
    for options, device in [({"copy": True}, 0), ({"device": "cpu:1", "dtype": "bfloat16"}, 1)]:
        y = convert(x, **options)["key"]
        assert (y is key, y.devices(), y.dtype) == (False, {jax.devices()[device]}, key.dtype)
        assert jax.random.key_data(y).tolist() == [0, 3]
    with pytest.raises(NoRouteError, match=r"At \['key'\]: .*key_data.*keep="):
        convert(x, "numpy")
    assert convert(x, "numpy", keep=type(key))["key"] is key
    (copied,) = Stream(iter([x])).prefetch()
    assert jax.random.key_data(copied["key"]).tolist() == [0, 3]
    assert stack([x, x], dtype="float16")["key"].shape == (2,)


@pytest.mark.needs("jax")
def test_a_mesh_holds_no_data():
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    x = {"w": np.ones(2), "mesh": mesh, "sharding": jax.NamedSharding(mesh, jax.P())}
    assert (convert(x, "jax")["mesh"], stack([x])["mesh"]) == (mesh, [mesh])


@pytest.mark.needs("tensorflow")
def test_the_lists_and_dicts_of_a_tensorflow_module():
    import tensorflow as tf

    module = tf.Module()
    module.layers, module.sizes = [{"w": tf.Variable([1.0])}], [2, 3]
    (layer,) = convert(module.layers, "numpy")
    assert (type(layer), type(layer["w"]), layer["w"].tolist()) == (dict, np.ndarray, [1])
    assert isinstance(convert([layer], like=module.layers)[0]["w"], tf.Variable)
    assert convert(module.sizes, "numpy").tolist() == [2, 3]
    assert convert({"n": module.sizes}, "numpy") == {"n": [2, 3]}


def flax_model(seed):
    from flax import nnx

    rngs = nnx.Rngs(seed)
    return nnx.Sequential(nnx.Linear(3, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_flax_variables_keep_their_boxes_within_jax():
    from flax import nnx

    box = nnx.Param(jax.numpy.ones(2), tag="a")
    assert (framework_of(box), convert(box, "jax") is box) == ("jax", True)
    half = convert(box, dtype="float16")
    assert (type(half), half.tag, half[...].dtype, box[...].dtype) == (nnx.Param, "a", "f2", "f4")
    assert type(convert(box, "torch")) is torch.Tensor
    back = convert(torch.zeros(2), like=box)
    assert (type(back), back.tag, framework_of(back)) == (nnx.Param, "a", "jax")
    assert type(convert(jax.device_get(box), "jax")) is nnx.Param
    assert stack([box, box])[...].shape == (2, 2)
    tied = convert([box, box], dtype="float16")
    assert tied[0] is tied[1]


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_a_flax_state_with_dropout_is_cast_moved_and_restored():
    from flax import nnx

    model, other, x = flax_model(0), flax_model(1), jax.numpy.ones((8, 3))
    graph, state = nnx.split(model)
    moved = convert(state, dtype="bfloat16", device="cpu:1")
    assert jax.tree.structure(moved) == jax.tree.structure(state)
    assert nnx.merge(graph, moved)(x.astype("bfloat16")).dtype == "bfloat16"
    assert convert(model, dtype="float16").layers[0].kernel[...].dtype == "f2"

    saved = convert(state, "torch", keep=nnx.RngKey)
    assert type(saved["layers"][0]["kernel"]) is torch.Tensor
    saved = convert(nnx.to_pure_dict(state), "torch", keep=type(jax.random.key(0)))
    abstract = nnx.state(nnx.eval_shape(lambda: flax_model(1)))
    for like in (abstract, nnx.state(other)):
        restored = convert(saved, like=like)
        assert jax.tree.structure(restored) == jax.tree.structure(state)
    nnx.update(other, restored)
    assert other(x).tolist() == model(x).tolist()


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_optax_and_equinox_train_on_after_a_round_trip():
    import equinox as eqx
    import optax

    model = eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0))
    optimizer, weights = optax.adam(0.1), eqx.filter(model, eqx.is_array)
    state = optimizer.update(weights, optimizer.init(weights))[1]
    norms = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "rows", mode="batch")[1]
    whole = (model, state, norms)
    there = convert(whole, "torch")
    assert {framework_of(leaf) for leaf in jax.tree.leaves(there)} == {"torch", None}
    for back in (convert(there, "jax"), convert(there, like=whole)):
        assert eqx.tree_equal(back, whole)
        assert eqx.tree_equal(optimizer.update(weights, back[1]), optimizer.update(weights, state))


@pytest.mark.needs("ecosystem", "jax", "torch", "tensorflow")
@pytest.mark.parametrize("backend", ["jax", "torch", "tensorflow"])
def test_keras_variables(python, backend):
    code = """
        import keras, numpy as np
        from bridgecore import convert, framework_of
        backend, layer = keras.backend.backend(), keras.layers.Dense(2)
        layer.build((None, 3))
        assert framework_of(layer.kernel) == backend
        assert convert(layer.kernel) is layer.kernel
        saved = convert(layer.weights, "numpy", copy=True)
        assert [type(each) for each in saved] == [np.ndarray] * 2
        assert saved[0].tolist() == layer.kernel.numpy().tolist()
        half = convert(layer.kernel, dtype="float16")
        assert framework_of(half) == backend and "float16" in str(half.dtype)
        kernel, bias = convert([each + 1 for each in saved], like=layer.weights)
        assert isinstance(bias, keras.Variable) and bias.name == "bias" and bias.trainable
        assert (bias.numpy().tolist(), layer.bias.numpy().tolist()) == ([1, 1], [0, 0])
    """
    if backend == os.environ.get("KERAS_BACKEND", "tensorflow"):
        exec(textwrap.dedent(code), {})
    else:
        python(code, KERAS_BACKEND=backend)


@pytest.mark.needs("ecosystem", "torch")
@pytest.mark.filterwarnings("ignore")
def test_a_batch_of_graphs(monkeypatch):
    from torch_geometric.data import Batch, Data, HeteroData

    edges = torch.tensor([[0, 1], [1, 2]])
    graph = Data(x=torch.ones(3, 2), edge_index=edges, name="a")
    mixed = HeteroData(y=torch.ones(1))
    mixed["user"].x, mixed["user", "knows", "user"].edge_index = graph.x, edges
    for item, part in ((graph, lambda g: g), (mixed, lambda g: g["user"])):
        batch = Batch.from_data_list([item, item])
        y = convert(batch, dtype="float16")
        assert (type(y), part(y).x.dtype, part(batch).x.dtype) == (
            type(batch), torch.float16, torch.float32
        )  # fmt: skip
        back = convert(convert(y, "numpy"), "torch").to_data_list()[1]
        assert (part(back).x.dtype, back.edge_stores[0].edge_index.tolist()) == (
            torch.float16, edges.tolist()
        )  # fmt: skip
        (copied,) = Stream(iter([batch])).prefetch_to_device("cpu")
        assert part(copied).x.data_ptr() != part(batch).x.data_ptr()
        with pytest.raises(NoRouteError, match="from_data_list"):
            concat([item, item])

    # The meta device stands in for an accelerator.
    from bridgecore._graph import references
    from bridgecore_torch import _ops

    load = references._load
    monkeypatch.setattr(_ops, "devices", lambda: ["cpu", "meta:0"])
    load.cache_clear()
    try:
        moved = convert(batch, device="meta:0")
    finally:
        load.cache_clear()
    tensors = [[*store.values()] for each in (moved, batch) for store in each.stores]
    assert [{t.device.type for t in store} for store in tensors] == [{"meta"}] * 3 + [{"cpu"}] * 3


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_a_nested_tensordict_with_text():
    from tensordict import TensorDict

    x = TensorDict({"obs": {"x": torch.ones(2, 3), "task": "walk"}}, [2])
    y = convert(x, "jax")
    assert (framework_of(y["obs"]["x"]), y["obs"]["task"]) == ("jax", "walk")
    back = convert(y, like=x)
    assert (type(back["obs"]), back.batch_size, back["obs", "task"]) == (TensorDict, (2,), "walk")


@pytest.mark.needs("torch")
class TestBridge:
    def test_a_result_that_hides_an_array_is_refused(self):
        cls, x = pair_class(), np.ones(2)
        with pytest.raises(NoRouteError, match=r"At the result\['a'\]: .*Pair.*keep="):
            bridge("torch")(lambda x: {"a": cls(x)})(x)
        assert type(bridge("torch", keep=cls)(lambda x: cls(x))(x).first) is torch.Tensor
        register(cls, "torch")
        assert type(bridge("torch")(lambda x: cls(x))(x).first) is np.ndarray

    def test_so_is_an_array_in_a_container_s_attribute(self):
        def tagged(x):
            result = type("Tagged", (dict,), {})(x=x)
            result.mask = x > 0
            return result

        with pytest.raises(NoRouteError, match=r"Tagged holds a torch\.Tensor"):
            bridge("torch")(tagged)(np.ones(2))

    def test_self_and_unknown_arguments_pass_there_and_back(self):
        class Layer(types.SimpleNamespace):
            @bridge("torch")
            def run(self, x, unknown, own):
                seen.extend([self, unknown, own])
                return x + 1, unknown

        seen, layer = [], Layer(table=np.ones(2))
        unknown, own = pair_class()(torch.ones(2)), types.SimpleNamespace(w=torch.ones(2))
        assert layer.run(np.ones(2), unknown, None)[1] is unknown
        layer.run(np.ones(2), unknown, own)
        assert list(map(id, seen[3:])) == [id(layer), id(unknown), id(own)]


@pytest.mark.needs("jax")
def test_a_registry_is_asked_only_once_its_framework_is_imported(python):
    code = """
        import sys, numpy as np
        from bridgecore import convert
        convert([np.ones(2), type("Thing", (), {})()], dtype="float16")
        print({"jax", "torch", "flax", "keras"} & set(sys.modules))
    """
    assert python(code) == "set()"


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_a_checkpoint_that_was_read_without_a_target_is_restored(tmp_path):
    import optax
    import orbax.checkpoint as ocp
    from flax import nnx

    def state(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        return {"model": nnx.state(model), "moments": optax.adam(0.1).init(jax.numpy.ones(2))}

    def plain(tree):
        is_key = lambda x: jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)  # noqa: E731
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)

    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "saved", saved := state(0))
        checkpointer.wait_until_finished()
        restored = convert(checkpointer.restore(tmp_path / "saved"), like=state(1))
    assert jax.tree.structure(restored) == jax.tree.structure(saved)
    assert jax.tree.all(jax.tree.map(np.array_equal, plain(restored), plain(saved)))
    with pytest.raises(bridgecore.ArgumentError, match=r"\['key'\]: .*wrap_key_data"):
        convert(plain(saved), like=saved)
