"""Train a torch model through a loss that is written in JAX."""

import jax
import jax.numpy as jnp
import torch
from sklearn.datasets import load_digits

import bridgecore

SMOOTHING = 0.1


@bridgecore.bridge("jax")
@jax.jit
def jax_loss(logits, labels):
    classes = logits.shape[-1]
    targets = (1 - SMOOTHING) * jax.nn.one_hot(labels, classes) + SMOOTHING / classes
    return -jnp.mean(jnp.sum(targets * jax.nn.log_softmax(logits), axis=-1))


def torch_loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, label_smoothing=SMOOTHING)


def main():
    images, labels = bridgecore.convert(load_digits(return_X_y=True), "torch", dtype="float32")
    images = images / 16
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, lr=0.02)
    for _ in range(60):
        optimizer.zero_grad()
        jax_loss(model(images), labels).backward()
        expected = torch.autograd.grad(torch_loss(model(images), labels), parameters)
        torch.testing.assert_close([p.grad for p in parameters], expected, rtol=1e-4, atol=1e-6)
        optimizer.step()
    print("At every step, the gradients were equal to torch's own.")
    print(f"accuracy: {(model(images).argmax(1) == labels).float().mean():.3f}")


if __name__ == "__main__":
    main()
