"""Small torch and Flax modules for `bridge_module`. Pickles name them by this path."""

import numpy as np
import optax
import torch
from flax import nnx
from torch import nn

X, Y = np.split(np.random.default_rng(0).normal(size=(8, 6)).astype("float32"), [4], axis=1)


class TorchNet(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6, momentum=0.25)
        self.dropout, self.last = nn.Dropout(dropout), nn.Linear(6, 2)

    def forward(self, x, scale=1.0, shift=0.0):
        return self.last(self.dropout(self.norm(self.first(x)).tanh())) * scale + shift


class FlaxNet(nnx.Module):
    def __init__(self, dropout=0.0):
        rngs = nnx.Rngs(0)
        self.first = nnx.Linear(4, 6, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(6, momentum=0.75, rngs=rngs)
        self.dropout, self.last = nnx.Dropout(dropout, rngs=rngs), nnx.Linear(6, 2, rngs=rngs)

    def __call__(self, x, scale=1.0, shift=0.0):
        return self.last(self.dropout(nnx.tanh(self.norm(self.first(x))))) * scale + shift


class Forward(nn.Module):
    """A torch module with these attributes, whose forward is `function(self, ...)`."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Call(nnx.Module):
    """A Flax module with these attributes, whose call is `function(self, ...)`."""

    def __init__(self, function, **attributes):
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def __call__(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def values_of(module):
    """Return a copy of each parameter and buffer, without bridgecore's help."""
    if isinstance(module, nn.Module):
        return {name: x.numpy().copy() for name, x in module.state_dict().items()}
    state = nnx.to_flat_state(nnx.state(module, nnx.Not(nnx.RngState)))
    return {".".join(map(str, path)): np.array(x[...]) for path, x in state}


def sgd_steps(module, x, y, steps, rate=0.1):
    """Train on the squared error in the module's own framework, and return the losses."""
    losses = []
    if isinstance(module, nn.Module):
        optimizer = torch.optim.SGD(module.parameters(), rate)
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := (module(torch.tensor(x)) - torch.tensor(y)).square().mean()).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    @nnx.jit
    def step(module, optimizer):
        loss, grads = nnx.value_and_grad(lambda module: ((module(x) - y) ** 2).mean())(module)
        optimizer.update(module, grads)
        return loss

    optimizer = nnx.Optimizer(module, optax.sgd(rate), wrt=nnx.Param)
    return [float(step(module, optimizer)) for _ in range(steps)]


class Counter:
    def __init__(self, inner):
        self.inner = inner


def close(actual, expected, tolerance=1e-5):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            close(actual[name], expected[name], tolerance)
        return
    pair = [x.detach() if hasattr(x, "detach") else x for x in (actual, expected)]
    np.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)
