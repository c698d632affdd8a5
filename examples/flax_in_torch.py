"""Train a Flax model with BatchNorm under a torch optimizer, and compare the losses with Flax's."""

import jax
import numpy as np
import optax
import torch
from flax import nnx
from sklearn.datasets import load_digits

from bridgecore import bridge_module, convert, write_back

RATE, MOMENTUM, BATCH_SIZE, EPOCHS = 0.05, 0.9, 128, 3


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(64, 32, rngs=rngs)
        self.norm = nnx.BatchNorm(32, momentum=0.8, rngs=rngs)
        self.out = nnx.Linear(32, 10, rngs=rngs)

    def __call__(self, images):
        return self.out(nnx.gelu(self.norm(self.hidden(images))))


def train_with_torch(model, batches):
    module = bridge_module(model, "torch")
    optimizer, losses = torch.optim.SGD(module.parameters(), RATE, MOMENTUM), []
    for images, labels in convert(batches, "torch"):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(module(images), labels)).backward()
        optimizer.step()
        losses.append(loss.item())
    write_back(model, module)
    return losses


def train_with_flax(model, batches):
    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss_of(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        loss, grads = nnx.value_and_grad(loss_of)(model)
        optimizer.update(model, grads)
        return loss

    optimizer = nnx.Optimizer(model, optax.sgd(RATE, MOMENTUM), wrt=nnx.Param)
    return [float(step(model, optimizer, *batch)) for batch in convert(batches, "jax")]


def main():
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype("float32")
    ends = range(BATCH_SIZE, len(images), BATCH_SIZE)
    batches = [(images[n - BATCH_SIZE : n], labels[n - BATCH_SIZE : n]) for n in ends] * EPOCHS
    model, twin = Classifier(nnx.Rngs(0)), Classifier(nnx.Rngs(0))
    losses, expected = train_with_torch(model, batches), train_with_flax(twin, batches)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    states = (jax.tree.leaves(nnx.state(each)) for each in (model, twin))
    for ours, theirs in zip(*states, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    print("The losses, the weights and BatchNorm's statistics are equal to Flax's own.")
    model.eval()
    print(f"accuracy: {(model(images).argmax(1) == labels).mean():.3f}")


if __name__ == "__main__":
    main()
