"""`bridge_module` refuses a module that would not train as it does in its own framework."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from bridgecore import (
    ArgumentError,
    GradientError,
    LossError,
    NoRouteError,
    ShapeError,
    bridge_module,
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
    from support.nets import X, close


def closing_over_a_layer():
    inner = nn.Linear(4, 2)
    return nets.Forward(lambda _, x: inner(x), inner=inner)


def sharing_memory():
    net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    net[1].weight.data = net[0].weight.data.T
    return net


def growing(self, x):
    self.seen = torch.cat([self.seen, x[0]])
    return x


def clamping(self, x):
    self.inner.weight.data.clamp_(0, 0)
    return self.inner(x)


def keeping_a_view():
    inner = nn.Linear(4, 4)
    return nets.Forward(lambda self, x: x @ self.view, inner=inner, view=inner.weight[1:].T)


def masking_a_gradient():
    net = nn.Linear(4, 4)
    net.weight.register_hook(torch.tril)
    return net


REFUSED = {
    "'weight' has a gradient hook": masking_a_gradient,
    "'view' is a view of 'inner.weight'": keeping_a_view,
    "through a closure": closing_over_a_layer,
    "same memory": sharing_memory,
    "lazy module": lambda: nn.LazyLinear(2),
    "buffer 'seen' the new shape": lambda: nets.Forward(growing, seen=nn.Buffer(torch.zeros(0))),
    "wrote to.*inner.weight": lambda: nets.Forward(clamping, inner=nn.Linear(4, 2)),
    "takes apart the class Linear": lambda: nn.Linear,
    "takes apart a function": lambda: growing,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_not_train_as_in_torch_is_refused(message):
    def use():
        params, state, apply = bridge_module(REFUSED[message](), "jax")
        apply(params, state, jnp.asarray(X))

    with pytest.raises((NoRouteError, ShapeError, LossError), match=message):
        use()


def keeping(first, update, uses=True):
    def forward(self, x):
        self.kept = update(self.kept, x)
        return self.dropout(x) * (self.kept if uses else 1)

    return nets.Forward(forward, kept=first, dropout=nn.Dropout())


STATEFUL = {
    "a count that matters later": (0, lambda n, _: n + 1, False),
    "an average": (0.0, lambda mean, x: 0.9 * mean + 0.1 * x.mean()),
    "a list": ([], lambda seen, x: [*seen, x], False),
    "the first batch's mean": (None, lambda mean, x: x.mean() if mean is None else mean),
}
STATELESS = {
    "scratch": (None, lambda _, x: x.relu_().mean()),
    "a cache": (None, lambda old, x: torch.arange(len(x)) if old is None else old, False),
}


@pytest.mark.parametrize("name", [*STATEFUL, *STATELESS])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_state_in_a_plain_attribute_is_refused_and_a_cache_is_not(name, is_compiled):
    net = nn.Sequential(nn.Linear(4, 4), keeping(*(STATEFUL | STATELESS)[name]))
    params, state, apply = bridge_module(net, "jax")
    step = jax.grad(lambda params, x: apply(params, state, x, training=True)[0].sum())
    step = jax.jit(step) if is_compiled else step
    step(params, jnp.asarray(X))
    with pytest.raises(NoRouteError, match=r"'1\.kept") if name in STATEFUL else nullcontext():
        step(params, jnp.asarray(X[:3]))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_state_in_a_plain_object_advances_once_for_each_call(is_compiled):
    def forward(self, x):
        self.scratch = len(x)  # So the second call runs twice.
        self.counter.inner.calls += 1
        return self.layer(x) * self.counter.inner.calls

    def made():
        torch.manual_seed(0)
        net = nets.Forward(forward, layer=nn.Linear(4, 2))
        net.counter = nets.Counter(SimpleNamespace(calls=0))
        return net

    net, (params, state, apply) = made(), bridge_module(made(), "jax")
    step = jax.jit(apply) if is_compiled else apply
    for rows in (8, 8, 3, 5):
        close(step(params, state, jnp.asarray(X[:rows]))[0], net(torch.tensor(X[:rows])))


@pytest.mark.parametrize("order", [1, 2])
def test_a_reentrant_checkpoint_does_not_give_zeros(order):
    def forward(self, x):  # transformers does this where the embeddings are frozen.
        return checkpoint(self.inner, x.clone().requires_grad_(), use_reentrant=True)

    params, state, apply = bridge_module(nets.Forward(forward, inner=nn.Linear(4, 2)), "jax")
    derive = jax.grad if order == 1 else jax.jacfwd
    with pytest.raises(GradientError, match="use_reentrant=False"):
        derive(lambda params: apply(params, state, jnp.asarray(X))[0].sum())(params)


def test_eval_mode_for_a_part_of_the_result_is_refused():
    module = bridge_module(nnx.Sequential(nnx.BatchNorm(4, rngs=nnx.Rngs(0))), "torch")
    module.get_submodule("layers.0").eval()
    with pytest.raises(NoRouteError, match=r"'layers\.0' is in eval mode"):
        module(torch.tensor(X))


def test_flax_s_bare_arrays_in_a_container():
    rngs = nnx.Rngs(0)
    model = nnx.WeightNorm(nnx.Linear(4, 2, rngs=rngs), rngs=rngs)  # Its scales are in a dict.
    module = bridge_module(model, "torch")
    close(module(torch.tensor(X)), nnx.clone(model)(X))
    write_back(model, module)


def test_flax_s_state_in_a_plain_attribute_is_refused():
    def counting(self, x):
        self.steps += 1
        return x

    with pytest.raises(NoRouteError, match="changes its own attributes"):
        bridge_module(nets.Call(counting, steps=0), "torch")(torch.ones(1))


def test_flax_s_writes_to_a_parameter_are_refused_but_for_its_own_norms():
    def averaging(self, x):
        self.mean[...] += x.mean()
        return x

    with pytest.raises(LossError, match=r"writes to an nnx\.Param"):
        bridge_module(nets.Call(averaging, mean=nnx.Param(jnp.zeros(()))), "torch")(torch.ones(1))
    rngs = nnx.Rngs(0)
    normed = nnx.SpectralNorm(nnx.Linear(4, 2, rngs=rngs), rngs=rngs)
    inner = nnx.Sequential(nnx.Linear(4, 4, rngs=rngs), normed)
    model = nets.Call(lambda self, x: nnx.remat(lambda inner: inner(x))(self.inner), inner=inner)
    close(bridge_module(model, "torch")(torch.tensor(X)), model(X))


def test_bad_targets_and_weights():
    net = nets.TorchNet()
    with pytest.raises(ArgumentError, match=r"for 'numpy'.*jax, keras, torch"):
        bridge_module(net, "numpy")
    before, (params, state, apply) = nets.values_of(net), bridge_module(net, "jax")
    params = jax.tree.map(jnp.zeros_like, params)
    for error, message, weights in [
        (ArgumentError, "3 of the weights.*missing", (params, {})),
        (ArgumentError, "'extra' is no weight", (params, state | {"extra": jnp.ones(1)})),
        (ArgumentError, "given twice", (params, state | params)),
        (
            ShapeError,
            r"\(6,\), but got \(1,\)",
            (params, state | {"norm.running_var": jnp.ones(1)}),
        ),
        (NoRouteError, "mappings by name", (params, None)),
    ]:
        with pytest.raises(error, match=message):
            write_back(net, weights)
        with pytest.raises(error, match=message):
            apply(*weights, jnp.asarray(X))
    with pytest.raises(LossError, match="num_batches_tracked"):
        write_back(net, (params, state | {"norm.num_batches_tracked": jnp.float32(0.5)}))
    close(nets.values_of(net), before, 0)
