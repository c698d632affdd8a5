"""Make documents from text, give them tensors, stack them, train, and hand the batch on."""

from importlib.util import find_spec

import torch

from bridgecore import convert, framework_of
from bridgecore.documents import Document, DocumentArray
from bridgecore_torch import TorchTensor


class Image(Document):
    text: str
    tensor: TorchTensor[3, 224, 224] | None


def main():
    batch = DocumentArray[Image](Image(text=f"picture {index}") for index in range(10))
    batch.tensor = torch.zeros(10, 3, 224, 224)
    batch.stack()

    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(3, 4, 3, stride=4)
    optimizer = torch.optim.SGD(convolution.parameters(), lr=0.5)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        loss = (convolution(batch.tensor) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"loss: {losses[0]:.3f} to {losses[-1]:.3f}")

    for framework in filter(find_spec, ("jax", "tensorflow")):
        there = convert(batch, to=framework)
        print(f"{framework_of(there.tensor)}: {tuple(there.tensor.shape)}, {there[9].text!r}")


if __name__ == "__main__":
    main()
