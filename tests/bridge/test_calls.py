"""Arguments and results, without gradients."""

import asyncio
import collections
import copy
import dataclasses
import functools
import inspect
import pickle
import sys
import types

import numpy as np
import pytest

from bridgecore import LossError, NoRouteError, SizeError, bridge, framework_of, register
from support.autodiff import EACH, PAIRS, close, compiled, gradients, host, make, ops
from support.frameworks import TORCH_COPIES

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: object
    name: str


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_nested_arguments_and_results(caller, callee):
    log, marker = [], object()

    @bridge(callee)
    def function(batch, pair, log, *, table, scale=1, marker=None):
        arrays = [batch.x, pair.left, table["a"][0]]
        log.append(([framework_of(x) for x in arrays], type(table), pair.right, marker))
        return {"out": Pair(sum(arrays) * scale, batch.name), "sizes": [1, 2], "same": batch}

    x = make(caller, [1, 2])
    table = types.MappingProxyType({"a": [x + 1]})
    result = function(Batch(x, "n"), Pair(x, [0, 1]), log, table=table, scale=2, marker=marker)
    assert log == [([callee] * 3, dict, [0, 1], marker)]
    assert list(result) == ["out", "sizes", "same"]
    assert (result["out"].right, result["sizes"]) == ("n", [1, 2])
    assert framework_of(result["out"].left) == framework_of(result["same"].x) == caller
    close(result["out"].left, [8, 14])


@pytest.mark.parametrize("name", EACH)
def test_numpy_on_either_side(name):
    total = bridge("numpy")(np.sum)(make(name, [1, 2]))
    assert (framework_of(total), host(total).tolist()) == (name, 3)
    result = bridge(name)(ops(name).sin)(np.zeros(2, "f4"))
    assert (type(result), result.tolist()) == (np.ndarray, [0, 0])


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_who_the_caller_is(caller, callee):
    add = bridge(callee)(lambda a, b: a + b)
    theirs, own, plain = make(caller, [1]), make(callee, [1]), np.ones(1, "f4")
    calls = [(plain, theirs), (own, theirs), (theirs, own), (plain, own), (own, own)]
    assert [framework_of(add(*pair)) for pair in calls] == [caller] * 3 + [callee] * 2
    assert bridge(callee)(lambda x: x)(own) is own
    assert bridge(callee)(lambda n: own)(3) is own


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
@pytest.mark.parametrize("dtype", ["bool", "int32", "uint8", "bfloat16", "complex64"])
def test_dtypes_are_kept(caller, callee, dtype):
    x = make(caller, [1, 0], dtype)
    result = bridge(callee)(lambda x: x)(x)
    assert (result.dtype, host(result).tolist()) == (x.dtype, [1, 0])


@pytest.mark.needs("torch")
def test_methods_and_metadata():
    class Model:
        factor = 3

        @bridge("torch")
        def scale(self, x, *, shift: int = 0):
            """Scale it."""
            return x.mul(self.factor) + shift

        @bridge("torch")
        @staticmethod
        def negate(x):
            return x.neg()

        @bridge("torch")
        @classmethod
        def shift(cls, x):
            return x.add(cls.factor)

    x = np.ones(1)
    assert [Model().scale(x, shift=1), Model().negate(x), Model.shift(x)] == [4, -1, 4]
    assert (Model.scale.__name__, Model.scale.__doc__) == ("scale", "Scale it.")
    assert str(inspect.signature(Model().scale)) == "(x, *, shift: int = 0)"


def halve(x):
    return x / 2


def rebound(x):
    return x / 2


rebound = bridge("numpy")(rebound)


@bridge("numpy")
def decorated(x):
    return x / 2


@pytest.mark.needs("torch")
def test_it_pickles_however_it_was_made():
    originals = [halve, functools.partial(np.multiply, 0.5), np.full(1, 0.5).__mul__]
    for function in [decorated, rebound, *map(bridge("numpy"), originals)]:
        result = pickle.loads(pickle.dumps(function))(make("torch", [2]))
        assert (framework_of(result), result.tolist()) == ("torch", [1])


@pytest.mark.needs("torch")
def test_a_copy_of_a_model_calls_its_own_layer():
    import torch

    model = torch.nn.Module()
    model.layer = torch.nn.Linear(1, 1, bias=False)
    model.whole, model.method = map(bridge("torch"), (model.layer, model.layer.forward))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.nn.init.constant_(twin.layer.weight, 7)
        assert [twin.whole(np.ones(1, "f4")), twin.method(np.ones(1, "f4"))] == [7, 7]


def test_it_binds_only_if_the_original_does():
    class Number(float):
        half, root = bridge("numpy")(halve), bridge("numpy")(np.sqrt)

    assert [Number(4).half(), Number.half(6), Number(4).root(25)] == [2, 3, 5]
    assert (Number.half.__name__, str(inspect.signature(Number.half))) == ("halve", "(x)")
    # Keras asks this of a function that becomes a layer.
    assert [inspect.getfullargspec(bridge("numpy")(f)).args for f in (halve, max)] == [["x"], []]


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_text_passes_through_to_a_framework_that_has_none(caller, callee):
    names = np.array(["a", "b"])

    @bridge(callee)
    def function(batch):
        assert (batch["names"] is names) == (callee != "tensorflow")
        return ops(callee).sum(batch["x"]), names

    def loss(x):
        total, returned = function({"x": x, "names": names})
        assert (returned is names) == (caller != "tensorflow")
        return total

    close(gradients(caller, loss, make(caller, [1, 2]))[0], [1, 1])


@pytest.mark.needs("torch", "scipy", "pandas")
def test_sparse_and_tabular_callers():
    import pandas as pd
    import scipy.sparse

    matrix, dense = bridge("torch")(lambda m: (m, m.to_dense()))(scipy.sparse.eye_array(2).tocoo())
    assert (framework_of(matrix), type(dense)) == ("scipy", np.ndarray)
    assert bridge("torch")(lambda x: x.sum())(pd.Series([1.0, 2.0])) == 3


@pytest.mark.needs("torch", "jax")
def test_results_and_gradients_are_on_the_caller_s_device():
    import jax

    device = jax.devices()[1]
    x = jax.device_put(make("jax", [1, 2]), device)
    square = bridge("torch")(lambda x: (x * x).sum())
    results = [square(x), jax.grad(square)(x), jax.jit(square)(x), jax.jit(jax.grad(square))(x)]
    assert [result.devices() for result in results] == [{device}] * 4


@pytest.mark.needs("torch", "jax")
def test_errors_name_the_argument_or_result():
    big = make("torch", [2**40], "int64")
    with pytest.raises(LossError, match=r"At argument 'table'\['ids'\]: .*x64"):
        bridge("jax")(lambda table: 0)(table={"ids": big})
    with pytest.raises(LossError, match=r"At the result\[1\]"):
        bridge("torch")(lambda x: (x, big))(make("jax", [1]))


@pytest.mark.parametrize("caller", EACH)
def test_shared_containers_are_walked_once(caller):
    def innermost(tree):
        while isinstance(tree["a"], dict):
            assert tree["a"] is tree["b"]
            tree = tree["a"]
        return tree["a"]

    tree, plain = make(caller, [1]), "text"
    for _ in range(40):
        tree, plain = {"a": tree, "b": tree}, [plain, plain]
    found = bridge("numpy")(lambda tree, plain: (type(innermost(tree)), tree, plain))(tree, plain)
    assert (found[0], framework_of(innermost(found[1]))) == (np.ndarray, caller)
    assert found[2] is plain
    if caller != "torch":
        same = bridge("numpy", result_shapes=lambda tree: tree)(lambda tree: tree)
        with pytest.raises(SizeError, match="Return each container once"):
            compiled(caller, lambda: same(tree))()
        shapes, x = [{"x": (1,)}] * 2, make(caller, [1])
        for function in (lambda x: [{"x": x}, {"x": x}], lambda x: [{"x": x}] * 2):
            close(compiled(caller, bridge("numpy", result_shapes=shapes)(function))(x)[1]["x"], [1])


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@pytest.mark.parametrize("caller", EACH)
def test_a_dict_that_is_its_own_attributes(caller):
    result = bridge("numpy")(lambda batch: Attributes(y=-batch["x"]))(Attributes(x=make(caller, 1)))
    assert (type(result), framework_of(result.y)) == (Attributes, caller)
    assert result.y is result["y"]


@pytest.mark.needs("ecosystem", "torch", "jax")
def test_tensordicts():
    from tensordict import TensorDict

    def batch(x):
        return TensorDict({"x": x, "inner": {"y": 2 * x}}, batch_size=[3])

    def total(batch):
        return (batch["x"] * batch["inner"]["y"]).sum()

    x = [1, 2, 3]
    close(
        gradients("torch", lambda x: bridge("jax")(total)(batch(x)), make("torch", x))[0],
        [4, 8, 12],
    )
    loss = lambda x: total(bridge("torch")(batch)(x))  # noqa: E731
    for function in (loss, compiled("jax", loss)):
        close(gradients("jax", function, make("jax", x))[0], [4, 8, 12])


@pytest.mark.needs("torch")
class TestTheCallersTensor:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
    def test_stays_resizable(self, dtype):
        import torch

        x = torch.ones(4, 4, dtype=getattr(torch, dtype))
        for argument in (x, x.T, x[1:, ::2], x[0, 0], x[0].expand(2, 4), {"a": [x]}):
            bridge("numpy")(lambda x: np.ones(1))(argument)
        assert bridge("numpy")(np.max)(x) == 1
        x.resize_(1000)

    def test_also_if_it_is_recorded(self):
        import torch

        x = torch.ones(3, requires_grad=True)
        with pytest.raises(LossError, match="wrote to its argument"):
            bridge("numpy")(lambda x: x.fill(0))(torch.ones(3, requires_grad=True))
        bridge("numpy")(np.argsort)(x)
        x.requires_grad_(False).resize_(1000)

    @pytest.mark.parametrize("other", EACH[1:])
    def test_also_as_a_cotangent_or_a_constant(self, other):
        import torch

        for size in (3, 1 << 16):
            seed = torch.ones(size)
            bridge(other)(lambda x: x * x)(torch.ones(size, requires_grad=True)).backward(seed)
            bridge("numpy")(np.add)(make(other, 1), seed)
            seed.resize_(1 << 20)

    def test_also_after_an_error(self):
        import torch

        def chained(x):
            try:
                np.linalg.cholesky(-x)
            except np.linalg.LinAlgError as error:
                raise ValueError("not positive") from error

        for function in (np.linalg.inv, chained):
            x = torch.ones(2, 2)
            with pytest.raises(
                (ValueError, np.linalg.LinAlgError), match=r"Singular|not positive"
            ) as kept:
                bridge("numpy")(function)(x)
            assert x.resize_(1000).shape == (1000,), kept

    @pytest.mark.skipif(TORCH_COPIES, reason="The function gets a copy.")
    def test_is_locked_while_its_memory_may_be_in_use(self):
        import torch

        kept = []
        for function in (lambda x: x[1:], kept.append):
            x = torch.ones(3)
            kept.append(bridge("numpy")(function)(x))
            with pytest.raises(RuntimeError, match="not resizable"):
                x.resize_(1000)
            x.share_memory_()
        assert [kept[0].tolist(), kept[1].tolist()] == [[1, 1], [1, 1, 1]]


def test_mistakes():
    with pytest.raises(NoRouteError, match="Did you mean 'numpy'"):
        bridge("nunpy")
    with pytest.raises(NoRouteError, match=r'Write @bridge\("name"\)'):
        bridge(lambda x: x)
    with pytest.raises(NoRouteError, match="decorates a function"):
        bridge("numpy")(3)
    with pytest.raises(NoRouteError, match="Bridge a plain function"):
        bridge("numpy")(lambda x: (yield x))
    with pytest.raises(NoRouteError, match="Bridge a plain function"):
        bridge("numpy")(asyncio.sleep)
    cycle = []
    cycle.append(cycle)
    with pytest.raises(NoRouteError, match="holds itself"):
        bridge("numpy")(len)(cycle)
    with pytest.raises(ZeroDivisionError):
        bridge("numpy")(lambda: 1 / 0)()


@pytest.mark.needs("torch")
def test_decorating_imports_no_framework(python):
    code = """
        import sys, bridgecore
        bridgecore.bridge("torch")(len)
        print("torch" in sys.modules)
    """
    assert python(code) == "False"


@pytest.mark.needs("torch")
@pytest.mark.usefixtures("sandbox")
def test_a_third_party_s_engine(monkeypatch):
    """A toy framework, whose only operation is the square, joins with one method."""
    from bridgecore.plugin import Engine, Traits, hookimpl

    class Toy:
        def __init__(self, data, slope=1):
            self.data, self.slope = data, slope

        def square(self):
            return Toy(self.data**2, 2 * self.data * self.slope)

    class ToyEngine(Engine):
        def vjp(self, function, inputs):
            (output,), rest = function(*inputs)
            return [output], rest, lambda seeds: [Toy(seeds[0].data * output.slope)]

    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.kind("toy", Toy, traits=lambda x: Traits(x.data.dtype.name))
            registry.as_("toy", "numpy", lambda x: x.data)
            registry.as_("numpy", "toy", Toy)
            registry.gradients("toy", "toy_gradients:ENGINE")

    monkeypatch.setitem(sys.modules, "toy_gradients", types.SimpleNamespace(ENGINE=ToyEngine()))
    register(Plugin())
    fourth_power = bridge("toy")(lambda x: x.square().square())
    close(gradients("torch", lambda x: fourth_power(x).sum(), make("torch", [1, 2]))[0], [4, 32])
