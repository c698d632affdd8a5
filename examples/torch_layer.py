"""Fit a Keras model, on TensorFlow, through a layer that is written in torch."""

import keras
import numpy as np
import tensorflow as tf
import torch
from sklearn.datasets import load_digits

import bridgecore


@bridgecore.bridge("torch")
def torch_gate(x, kernel):
    return torch.nn.functional.glu(x @ kernel)


def keras_gate(x, kernel):
    values, gates = tf.split(x @ kernel, 2, axis=-1)
    return values * tf.sigmoid(gates)


class Gate(keras.layers.Layer):
    """Keras owns the kernel and passes it in, because only arguments are differentiated."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], 64))

    def call(self, x):
        return self.function(x, self.kernel)


def make_model(gate):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((64,)), keras.layers.Dense(32), Gate(gate), keras.layers.Dense(10)]
    model = keras.Sequential(layers)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # TensorFlow's XLA cannot call Python.
    model.compile(keras.optimizers.SGD(0.3), loss, metrics=["accuracy"], jit_compile=False)
    return model


def gradients(model, images, labels):
    with tf.GradientTape() as tape:
        loss = model.loss(labels, model(images))
    return tape.gradient(loss, model.trainable_variables)


def main():
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype("float32")
    bridged, native = make_model(torch_gate), make_model(keras_gate)
    expected = gradients(native, images, labels)
    for ours, theirs in zip(gradients(bridged, images, labels), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    for model in (bridged, native):
        model.fit(images, labels, batch_size=64, epochs=5, shuffle=False, verbose=0)
    for ours, theirs in zip(bridged.get_weights(), native.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
    print("The gradients and the fitted weights are equal to TensorFlow's own.")
    print(f"accuracy: {bridged.evaluate(images, labels, verbose=0)[1]:.3f}")


if __name__ == "__main__":
    main()
