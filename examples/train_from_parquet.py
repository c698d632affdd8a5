"""One Parquet file trains the same small model in torch, Keras and JAX."""

import tempfile
from pathlib import Path

import jax
import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits

from bridgecore import convert
from bridgecore.streams import Stream, TableReader
from bridgecore_tensorflow import make_tf_dataset
from bridgecore_torch import make_torch_dataset

EPOCHS, RATE = 5, 0.3


def reader(path):
    """The order depends on the seed and the epoch alone, so all three see the same batches."""
    return TableReader(path, 64, shuffle=True, seed=0, last_batch="drop", dtype="float32")


def predict(weights, pixels):
    first, second = weights
    return (pixels @ first).clip(0) @ second


def train_torch(path, start):
    weights = [w.requires_grad_() for w in convert(start, "torch", copy=True)]
    optimizer = torch.optim.SGD(weights, RATE)
    loader = torch.utils.data.DataLoader(make_torch_dataset(reader(path)), batch_size=None)
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            scores = predict(weights, batch["pixels"])
            torch.nn.functional.cross_entropy(scores, batch["digit"]).backward()
            optimizer.step()
    return weights


def train_keras(path, start):
    layers = [keras.layers.Dense(32, "relu", False), keras.layers.Dense(10, None, False)]
    model = keras.Sequential([keras.Input((64,)), *layers])
    model.set_weights(start)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(RATE), loss)
    dataset = make_tf_dataset(reader(path)).map(lambda batch: (batch["pixels"], batch["digit"]))
    model.fit(dataset, epochs=EPOCHS, shuffle=False, verbose=0)
    return model.get_weights()


def train_jax(path, start):
    def loss(weights, batch):
        scores = jax.nn.log_softmax(predict(weights, batch["pixels"]))
        return -jax.numpy.take_along_axis(scores, batch["digit"][:, None], 1).mean()

    @jax.jit
    def step(weights, batch):
        return jax.tree.map(lambda w, g: w - RATE * g, weights, jax.grad(loss)(weights, batch))

    weights = convert(start, "jax")
    stream = Stream(reader(path)).convert("jax").prefetch_to_device(jax.devices()[0])
    for _ in range(EPOCHS):
        for batch in stream:
            weights = step(weights, batch)
    return weights


pixels, digits = load_digits(return_X_y=True)
pixels /= 16
random = np.random.default_rng(0)
start = [random.normal(0, 0.15, shape).astype("float32") for shape in [(64, 32), (32, 10)]]

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.parquet")
    table = pa.table({"pixels": list(pixels[:1500]), "digit": digits[:1500]})
    pq.write_table(table, path, row_group_size=400)
    trainers = {"torch": train_torch, "Keras": train_keras, "JAX": train_jax}
    trained = convert({name: train(path, start) for name, train in trainers.items()}, "numpy")

for name, weights in {"untrained": start, **trained}.items():
    right = predict(weights, pixels[1500:]).argmax(1) == digits[1500:]
    print(f"{name}: {right.mean():.0%} of unseen digits right")
for weights in trained.values():
    for ours, theirs in zip(weights, trained["torch"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
print("The three models have the same weights.")
