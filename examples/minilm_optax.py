"""Fine-tune a pretrained torch model with optax, and compare the losses with torch's own.

The model (90 MB) is downloaded from the Hugging Face Hub on the first run. It learns to match each
question with its answer.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from transformers import AutoModel, AutoTokenizer

from bridgecore import bridge_module, convert, write_back

NAME = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, RATE, SCALE = 4, 2e-5, 20.0
PAIRS = [
    ("My order has not arrived.", "We will ask the carrier where it is."),
    ("My order arrived broken.", "Send us a photograph, and we will replace it."),
    ("Can I change my order?", "Yes, until it leaves the warehouse."),
    ("I was charged twice.", "The second charge is a hold, which will lapse."),
    ("Can I pay later?", "We take invoices from companies only."),
    ("I cannot sign in.", "Use the link to reset your password."),
]
TEXTS = [text for column in zip(*PAIRS, strict=True) for text in column]


def similarities(xp, tokens, mask):
    """Return each question's cosine with each answer. `xp` is torch or jax.numpy."""
    sums = (tokens * mask[..., None]).sum(1)
    vectors = sums / xp.sqrt((sums**2).sum(1))[:, None]
    return SCALE * vectors[: len(vectors) // 2] @ vectors[len(vectors) // 2 :].T


def tune_with_optax(model, batch):
    params, state, apply = bridge_module(model, "jax")
    optimizer = optax.adamw(RATE, weight_decay=0.01)

    def loss_of(params, state, batch, key):
        output, state = apply(params, state, **batch, key=key, training=True)
        scores = similarities(jnp, output.last_hidden_state, batch["attention_mask"])
        return -jnp.diag(jax.nn.log_softmax(scores)).mean(), state

    @jax.jit
    def step(params, state, moments, batch, key):
        (loss, state), grads = jax.value_and_grad(loss_of, has_aux=True)(params, state, batch, key)
        updates, moments = optimizer.update(grads, moments, params)
        return optax.apply_updates(params, updates), state, moments, loss

    batch, moments, losses = convert(batch, "jax"), optimizer.init(params), []
    for key in jax.random.split(jax.random.key(0), STEPS):
        params, state, moments, loss = step(params, state, moments, batch, key)
        losses.append(float(loss))
    write_back(model, (params, state))
    return losses


def torch_loss(model, batch):
    scores = similarities(torch, model(**batch).last_hidden_state, batch["attention_mask"])
    return -scores.log_softmax(1).diag().mean()


def tune_with_torch(model, batch):
    optimizer, losses = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.01), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := torch_loss(model.train(), batch)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    # Without dropout, the two runs can be compared.
    model = AutoModel.from_pretrained(NAME, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    twin = copy.deepcopy(model)
    batch = dict(AutoTokenizer.from_pretrained(NAME)(TEXTS, padding=True, return_tensors="pt"))
    losses, expected = tune_with_optax(model, batch), tune_with_torch(twin, batch)
    # The last loss is that of the weights that were written back.
    losses.append(torch_loss(model, batch).item())
    expected.append(torch_loss(twin, batch).item())
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    print("At every step, the loss was equal to torch's own.")
    print(f"loss: {losses[0]:.4f} to {losses[-1]:.4f}")


if __name__ == "__main__":
    main()
