"""`bridge_module` and `write_back` between torch and JAX, held against each framework alone."""

import copy
import gc
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from bridgecore import (
    ArgumentError,
    LossError,
    NoRouteError,
    ShapeError,
    bridge_module,
    convert,
    register,
    write_back,
)
from support.environment import AVAILABLE

pytestmark = pytest.mark.needs("torch", "jax", "ecosystem")
if "ecosystem" in AVAILABLE:
    import jax
    import jax.numpy as jnp
    import torch
    from flax import nnx
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    from support import nets
    from support.nets import X, Y, close

SOURCES = pytest.mark.parametrize("source", ["TorchNet", "FlaxNet"])


def torch_gradients(module, loss):
    parameters = dict(module.named_parameters())
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def jax_gradients(module, *args, **options):
    params, state, apply = bridge_module(module, "jax", **options)
    args = [jnp.asarray(x) for x in args]
    return jax.jit(jax.grad(lambda p: apply(p, state, *args, training=True)[0].sum()))(params)


def train_in_jax(source, steps):
    params, state, apply = bridge_module(source, "jax")

    def loss_of(params, state):
        y, state = apply(params, state, jnp.asarray(X), key=jax.random.key(0), training=True)
        return ((y - Y) ** 2).mean(), state

    losses, step = [], jax.jit(jax.value_and_grad(loss_of, has_aux=True))
    for _ in range(steps):
        (loss, state), grads = step(params, state)
        params = jax.tree.map(lambda x, grad: x - 0.1 * grad, params, grads)
        losses.append(loss)
    return losses, (params, state)


def train_in_torch(source, steps):
    module = bridge_module(source, "torch")
    return nets.sgd_steps(module, X, Y, steps), module


@SOURCES
@pytest.mark.parametrize("train", [train_in_jax, train_in_torch])
def test_training_equals_the_source_s_own(source, train):
    module, twin = getattr(nets, source)(), getattr(nets, source)()
    before = nets.values_of(module)
    losses, trained = train(module, 3)
    close(losses, nets.sgd_steps(twin, X, Y, 3))
    close(nets.values_of(module), before, 0)
    write_back(module, trained)
    after = nets.values_of(module)
    close(after, nets.values_of(twin))
    close(nets.sgd_steps(module, X, Y, 2), nets.sgd_steps(twin, X, Y, 2))
    assert {n: x.dtype for n, x in after.items()} == {n: x.dtype for n, x in before.items()}


@SOURCES
def test_the_weights_are_copies_both_ways(source):
    module = getattr(nets, source)()
    before, bridged = nets.values_of(module), bridge_module(module, "torch")
    bridged.last.bias.data += 1
    close(nets.values_of(module), before, 0)
    write_back(module, bridged)
    bridged.last.bias.data += 1
    close(nets.values_of(module)["last.bias"], before["last.bias"] + 1)


def test_later_changes_to_the_source_do_not_reach_the_result():
    net = nets.TorchNet(0.5).eval()
    params, state, apply = bridge_module(net, "jax")
    expected, weight = net(torch.tensor(X)), weakref.ref(net.last.weight)
    net.last.weight.data.zero_()
    net.train().norm = nn.Identity()
    del net
    expected = expected.detach()
    gc.collect()
    assert weight() is None
    close(apply(params, state, jnp.asarray(X))[0], expected)


@SOURCES
def test_a_key_repeats_dropout(source):
    params, state, apply = bridge_module(getattr(nets, source)(0.5), "jax")
    x, generator = jnp.asarray(X), torch.get_rng_state()
    compiled = jax.jit(apply, static_argnames="training")
    first, again, other = (
        function(params, state, x, key=jax.random.key(seed), training=True)[0]
        for function, seed in [(apply, 1), (compiled, 1), (compiled, 2)]
    )
    close(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(torch.get_rng_state(), generator)
    result, after = apply(params, state, x, key=jax.random.key(1))
    close(result, apply(params, state, x)[0], 0)
    close(after, state, 0)
    with pytest.raises(NoRouteError, match="static_argnames"):
        jax.jit(apply)(params, state, x, training=True)


def test_without_a_key():
    x = jnp.asarray(X)
    params, state, apply = bridge_module(nets.TorchNet(0.5), "jax")
    step = jax.jit(lambda: apply(params, state, x, training=True)[0])
    assert not np.allclose(step(), step())
    params, state, apply = bridge_module(nets.FlaxNet(0.5), "jax")
    with pytest.raises(ArgumentError, match="Pass key="):
        apply(params, state, x, training=True)


def test_torch_s_seed_and_mode_reach_flax():
    module, x = bridge_module(nets.FlaxNet(0.5), "torch"), torch.tensor(X)
    results = []
    for _ in range(2):
        torch.manual_seed(3)
        results += [module(x), module(x)]
    assert torch.equal(results[0], results[2])
    assert not torch.equal(results[0], results[1])
    before, generator = nets.values_of(module.eval()), torch.get_rng_state()
    assert torch.equal(module(x), module(x))
    assert torch.equal(torch.get_rng_state(), generator)
    close(nets.values_of(module), before, 0)


def test_flax_noise_is_fresh_in_eval_mode_too():
    class Sampler(nnx.Module):
        def __call__(self, x, *, rngs, training=False):
            return x + rngs.normal(x.shape) + 100 * training

    held = nets.Call(lambda self, x: x + self.rngs.normal(x.shape), rngs=nnx.Rngs(0))
    for source in (held, Sampler()):
        module, x = bridge_module(source, "torch").eval(), torch.zeros(4)
        assert not torch.equal(module(x), module(x))
    assert module(x).max() < 50 < module.train()(x).min()
    assert module(x, training=False).max() < 50


@SOURCES
def test_a_layer_that_was_put_in_eval_mode_stays_so(source):
    module = getattr(nets, source)(0.5)
    module.norm.eval()
    bridged, x = bridge_module(module, "torch"), torch.tensor(X)
    before = nets.values_of(bridged)
    assert not torch.equal(bridged(x), bridged(x))
    close(nets.values_of(bridged), before, 0)
    module.eval()
    bridged = bridge_module(module, "torch")
    assert not bridged.training
    bridged.train()(x)
    assert any((nets.values_of(bridged)[name] != x).any() for name, x in before.items())


def test_frozen_and_tied_torch_weights():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    expected = torch_gradients(net, net(torch.tensor(X)).sum())
    net[0].bias.requires_grad_(False)
    del expected["0.bias"]
    close(jax_gradients(net, X), expected)
    params, state, _ = bridge_module(net, "jax")
    assert (list(params), list(state)) == (["0.weight", "2.bias"], ["0.bias"])
    assert not bridge_module(net, "torch").get_parameter("0.bias").requires_grad
    write_back(net, (params | {"0.weight": jnp.ones((4, 4))}, state))
    assert net[2].weight is net[0].weight
    assert net[2].weight.sum() == 16


def test_frozen_and_tied_flax_weights():
    first, second = (nnx.Linear(4, 4, rngs=nnx.Rngs(seed)) for seed in (0, 1))
    second.kernel = first.kernel
    model = nnx.Sequential(first, second)
    module = bridge_module(model, "torch")
    module.get_parameter("layers.1.bias").requires_grad_(False)
    module(torch.tensor(X)).sum().backward()
    grads = {name: x.grad for name, x in module.named_parameters()}
    assert grads.keys() == {"layers.0.kernel", "layers.0.bias", "layers.1.bias"}
    assert grads["layers.1.bias"] is None
    expected = nnx.grad(lambda model: model(X).sum())(model)
    close(grads["layers.0.kernel"], expected["layers"][0]["kernel"][...])
    write_back(model, module)
    assert second.kernel is first.kernel


def checkpointed(self, x):
    return checkpoint(self.inner, x, use_reentrant=False)


def hooked():
    net = nets.Forward(lambda self, x: self.inner(x), inner=nn.Linear(4, 3))
    net.inner.register_forward_hook(lambda layer, _, y: y * layer.bias)
    return net


def aliased():
    inner = nn.Linear(4, 4)
    return nets.Forward(
        lambda self, x: self.listed[0](self.method(x)),
        inner=inner,
        listed=[inner],
        method=inner.forward,
    )


TORCH_MODULES = {
    "checkpoint": lambda: nets.Forward(
        checkpointed, inner=nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    ),
    "hook": hooked,
    "aliases": aliased,
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
    "lstm": lambda: nets.Forward(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(4, 3)),
    "attention": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
    "no weights": lambda: nn.Tanh(),
}


@pytest.mark.parametrize("name", TORCH_MODULES)
def test_torch_s_ways_of_holding_weights(name):
    net = nn.Sequential(nn.Linear(4, 4), TORCH_MODULES[name]())
    found = jax_gradients(net, X)
    close(found, torch_gradients(net, net(torch.tensor(X)).sum()), 1e-4)


def test_threads_run_with_their_own_weights():
    barrier = threading.Barrier(2, timeout=30)

    def forward(self, x):
        barrier.wait()
        y = self.weight * x
        barrier.wait()
        return y

    _, _, apply = bridge_module(nets.Forward(forward, weight=nn.Parameter(torch.ones(()))), "jax")
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda n: apply({"weight": jnp.float32(n)}, {}, 1.0)[0].item(), [2, 3])
    assert list(found) == [2, 3]


def test_a_transformers_model_with_keywords_and_a_record_of_outputs():
    from transformers import BertConfig, BertForMaskedLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    model = BertForMaskedLM(BertConfig(num_hidden_layers=1, **sizes)).eval()
    ids = torch.tensor([[1, 2, 3], [4, 5, 0]])
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": ids}
    params, state, apply = bridge_module(model, "jax", dtype={"labels": "int64"})
    compiled = jax.jit(apply, static_argnames="output_hidden_states")
    outputs = [
        compiled(params, state, **convert(batch, "jax"), output_hidden_states=True)[0] for _ in "12"
    ]
    grads = jax.grad(lambda params: apply(params, state, **convert(batch, "jax"))[0].loss)(params)
    expected = model(**batch, output_hidden_states=True)
    for output in outputs:
        assert isinstance(output, type(expected))
        assert list(output) == list(expected)
        close(output.logits, expected.logits)
        close(jnp.stack(output.hidden_states), torch.stack(expected.hidden_states))
    close(grads, torch_gradients(model, expected.loss), 1e-4)
    assert jax.tree.leaves(expected)[0] is expected  # Its own class is not registered.
    assert type(pickle.loads(pickle.dumps(output))) is type(expected)


def test_result_shapes_are_those_of_the_module_s_result():
    net = nets.Forward(lambda self, x: self.net(x)[: int(x.abs().sum() > 0)], net=nets.TorchNet())
    with pytest.raises(ShapeError, match="result_shapes="):
        jax_gradients(net, X)
    found = [jax_gradients(net, X, result_shapes=shapes) for shapes in ((1, 2), lambda x: (1, 2))]
    for grads in found:
        close(grads, torch_gradients(net, net(torch.tensor(X)).sum()))


def test_one_dtype_for_all_arguments():
    net = nets.Forward(lambda self, ids: self.table[ids] * (ids.dtype == torch.int64))
    net.table = nn.Parameter(torch.tensor([0.5, 1.5]))
    close(jax_gradients(net, [1, 1], dtype="int64"), {"table": [0, 2]})
    params, state, apply = bridge_module(nets.TorchNet(), "jax", dtype="bfloat16")
    result, after = apply(params, state, jnp.asarray(X), training=True)
    assert (result.dtype, after["norm.running_mean"].dtype) == (jnp.bfloat16, jnp.float32)
    with pytest.raises(ArgumentError, match="no positions"):
        bridge_module(net, "jax", dtype={0: "int64"})


@pytest.mark.parametrize("vmap", ["rows", "batched"])
def test_jax_s_transforms_of_a_torch_module(vmap):
    net, x = nets.TorchNet().eval(), torch.tensor(X[:3, None])
    params, state, apply = bridge_module(net, "jax", vmap=vmap)

    def ours(params, x):
        return apply(params, state, x)[0].sum()

    def theirs(params, x):
        return torch.func.functional_call(net, params, x).sum()

    parameters, rows = dict(net.named_parameters()), jnp.asarray(x)
    found = jax.jit(jax.vmap(jax.grad(ours), (None, 0)))(params, rows)
    close(found, torch.vmap(torch.func.grad(theirs), (None, 0))(parameters, x))
    close(jax.hessian(ours, 1)(params, rows[0]), torch.func.hessian(theirs, 1)(parameters, x[0]))


@pytest.mark.parametrize("vmap", ["rows", "batched"])
def test_torch_s_transforms_of_a_flax_module(vmap):
    model, x = nets.FlaxNet(0.5), torch.tensor(X[:3, None])
    model.eval()
    module = bridge_module(model, "torch", vmap=vmap)
    gradient = torch.func.grad(lambda x: module(x).sum())
    expected = jax.grad(lambda x: model(x).sum())
    close(torch.vmap(gradient)(x), jax.vmap(expected)(jnp.asarray(x)))
    close(torch.func.jacfwd(gradient)(x[0]), jax.jacfwd(expected)(jnp.asarray(x[0])))


@pytest.mark.parametrize("vmap", ["rows", "batched"])
def test_keys_repeat_under_vmap(vmap):
    params, state, apply = bridge_module(nn.Dropout(), "jax", vmap=vmap)
    masks = jax.vmap(lambda key: apply(params, state, jnp.ones(64), key=key, training=True)[0])
    first, again = (masks(jax.random.split(jax.random.key(0))) for _ in range(2))
    close(first, again, 0)
    assert (first[0] != first[1]).any()


def test_flax_takes_other_arguments_than_arrays():
    def call(self, batch, *, how, times):
        return {"y": getattr(jnp, how)(batch["x"]) * self.gain[...] * times, "rest": None}

    module = bridge_module(nets.Call(call, gain=nnx.Param(2.0)), "torch")
    result = module({"x": torch.tensor(X), "name": "a"}, how="sum", times=3)
    close(result["y"], X.sum() * 6)
    result["y"].backward()
    close(module.gain.grad, X.sum() * 3)


def test_flax_names_that_torch_has_methods_for():
    layers = nnx.List([nnx.Linear(4, 2, rngs=nnx.Rngs(0))])
    model = nets.Call(lambda self, x: self.modules[0](x) * self.type[...], modules=layers)
    model.type = nnx.Param(jnp.float32(2))
    module = bridge_module(model, "torch")
    assert module.state_dict().keys() == {"modules.0.bias", "modules.0.kernel", "type"}
    close(module(torch.tensor(X)), model(X))


def test_flax_counters_and_scanned_layers():
    def call(self, x):
        self.calls[...] += 1
        scan = nnx.scan(lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        return scan(x, self.layers)

    def layer(rngs):
        return nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))

    layers = nnx.vmap(lambda key: layer(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 3))
    model = nets.Call(call, layers=layers, calls=nnx.Variable(jnp.int32(0)))
    module, x = bridge_module(model, "torch"), torch.tensor(X)
    assert not torch.equal(module(x), module(x))
    model.eval()
    close(module.eval()(x), model(jnp.asarray(X)))
    assert module.calls == 3


def test_torch_saves_loads_and_copies_it(tmp_path):
    module, x = bridge_module(nets.FlaxNet(), "torch"), torch.tensor(X)
    nets.sgd_steps(module, X, Y, 2)
    torch.save(module.eval().state_dict(), tmp_path / "weights")
    loaded = bridge_module(nets.FlaxNet(), "torch").eval()
    loaded.load_state_dict(torch.load(tmp_path / "weights"))
    expected = module(x, scale=2.0)
    for other in (loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        close(other(x, scale=2.0), expected)
        other.last.bias.data += 1
        close(other(x, scale=2.0), expected + 2)
    close(module(x, scale=2.0), expected)


def test_a_flax_module_with_jax_s_functions_pickles():
    model = nnx.Sequential(nnx.Linear(4, 2, rngs=nnx.Rngs(0)), nnx.relu, jnp.tanh)
    module = pickle.loads(pickle.dumps(bridge_module(model, torch)))
    close(module(torch.tensor(X)), model(X))


def test_a_pickle_holds_no_weights_but_the_caller_s():
    params, state, apply = bridge_module(nn.Linear(512, 512), "jax")
    pickled = pickle.dumps(apply)
    assert len(pickled) < 5000
    x = jnp.ones(512)
    close(pickle.loads(pickled)(params, state, x)[0], apply(params, state, x)[0])


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_stored_pickle_loads(protocol):
    stored = Path(__file__).parents[1] / "stored" / "version3" / f"modules.{protocol}.pickle"
    module, apply = pickle.loads(stored.read_bytes())
    assert module(torch.tensor([1.0, 2.0])).tolist() == [11]
    assert apply({"weight": jnp.ones((1, 2))}, {}, jnp.array([1.0, 2.0]))[0].tolist() == [3]


def test_torch_casts_it():
    module, x = bridge_module(nets.FlaxNet(), "torch"), torch.tensor(X)
    expected = module(x)
    result = copy.deepcopy(module).to(torch.bfloat16)(x.bfloat16())
    assert result.dtype == torch.bfloat16
    close(result.float(), expected, 0.05)
    with pytest.raises(LossError, match="jax_enable_x64"):
        module.double()(x.double())
    with jax.enable_x64():
        assert torch.autograd.gradcheck(module.eval(), x[:1].double().requires_grad_())


def test_torch_s_own_tools_reach_the_parameters():
    from torch.nn.utils import prune

    module, x = bridge_module(nets.FlaxNet(), "torch").eval(), torch.tensor(X)
    close(torch.func.functional_call(module, {"last.bias": torch.ones(2)}, x), module(x) + 1)
    prune.l1_unstructured(module.last, "kernel", 1.0)
    close(module(x), np.zeros((8, 2)))


@pytest.mark.usefixtures("sandbox")
def test_a_third_party_s_modules():
    """A toy library over NumPy's arrays joins as a source and as a target, with two functions."""
    import inspect

    from bridgecore.plugin import Parts, hookimpl

    class Scale:
        def __init__(self, gain):
            self.gain = gain

    def take_apart(module):
        def run(parameters, _state, _seed, _training, args, _kwargs):
            return parameters["gain"] * args[0], {}

        weights, signature = {"gain": module.gain}, inspect.signature(lambda x: x)
        return Parts(
            "numpy", weights, {"gain": True}, run, signature, Scale(None), vars(module).update
        )

    def wrap(call, weights):
        weights = convert(weights, "jax", copy=True)
        return lambda x: call(weights, {}, None, False, (x,), {})[0]

    def vjp(arguments, _result, cotangent):
        parameters, x = arguments
        return {"gain": cotangent * x}, cotangent * parameters["gain"]

    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.modules("toy", wrap, {Scale: take_apart})

    register(Plugin())
    module = bridge_module(scale := Scale(np.float32([2])), "torch", vjp=vjp)
    nets.sgd_steps(module, np.float32([1]), np.float32([7]), 1)
    write_back(scale, module)
    module(x := torch.ones(1, requires_grad=True)).backward()
    assert scale.gain == x.grad.item() == 3
    linear = nn.Linear(4, 2)
    close(bridge_module(linear, "toy")(jnp.asarray(X)), linear(torch.tensor(X)))
