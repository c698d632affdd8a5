"""A training step through `bridge_module`, beside the module's own framework alone."""

import jax
import numpy as np
import optax
import torch
from transformers import AutoModel

from bridgecore import bridge_module, convert
from harness import Row, Table, race, sized

TEXTS, TOKENS, RATE = sized(32, 2), sized(128, 8), 2e-5


def torch_trainer(module, loss_of):
    optimizer = torch.optim.AdamW(module.parameters(), RATE, fused=True)

    def step():
        optimizer.zero_grad()
        (loss := loss_of(module)).backward()
        optimizer.step()
        return loss.item()

    return step


def optax_trainer(model, batch):
    params, state, apply = bridge_module(model, "jax")
    optimizer, batch = optax.adamw(RATE, weight_decay=0.01), convert(batch, "jax")

    def loss_of(params, state, key):
        output, state = apply(params, state, **batch, key=key, training=True)
        return (output.last_hidden_state**2).mean(), state

    def update(params, state, moments, key):
        key, other = jax.random.split(key)
        (loss, state), grads = jax.value_and_grad(loss_of, has_aux=True)(params, state, other)
        updates, moments = optimizer.update(grads, moments, params)
        return loss, optax.apply_updates(params, updates), state, moments, key

    compiled = jax.jit(update, donate_argnums=(0, 2))
    carried = [params, state, optimizer.init(params), jax.random.key(0)]

    def step():
        loss, *carried[:] = compiled(*carried)
        return float(jax.block_until_ready((loss, carried))[0])

    return step


def minilm():
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").train()
    ids = torch.randint(1000, 30_000, (TEXTS, TOKENS), generator=torch.manual_seed(0))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    batch["attention_mask"][::2, TOKENS // 2 :] = 0
    ours = optax_trainer(model, batch)
    alone = torch_trainer(model, lambda model: model(**batch).last_hidden_state.square().mean())
    np.testing.assert_allclose(ours(), alone(), rtol=0.1)  # The dropout masks differ.
    job = f"MiniLM with optax, {TEXTS} texts of {TOKENS} tokens"
    row = Row(job, *race("ours()", "alone()", rounds=sized(4, 1), ours=ours, alone=alone))
    goals = {"within 15% of torch alone": row.ours <= 1.15 * row.peer}
    title = "A training step of a torch model, in JAX"
    return Table(title, [row], goals=goals, peer="torch alone, fused AdamW", baselines=True)


BENCHMARKS = [minilm]
