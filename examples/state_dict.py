"""Take a pretrained ResNet-18's state_dict to JAX and back, and compare its outputs.

The weights (47 MB) are downloaded from the Hugging Face Hub on the first run. The photograph is
scikit-learn's sample, by danielbuechele under CC BY 2.0.
"""

import sys
from importlib.resources import files

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from bridgecore import convert, explain


def convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3)
        self.downsample = nn.Sequential(
            *convolution(inputs, outputs, 1, stride) if stride > 1 else ()
        )

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def resnet18(state):
    net = nn.Sequential()
    net.conv1, net.bn1 = convolution(3, 64, 7, 2)
    net.stem = nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for index, width in enumerate((64, 128, 256, 512), start=1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        net.add_module(f"layer{index}", nn.Sequential(*blocks))
    net.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    net.fc = nn.Linear(512, 1000)
    net.load_state_dict(state, strict=True)
    return net.eval()


@torch.no_grad()
def main():
    original = resnet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    print(str(explain(original.state_dict(), "jax")).splitlines()[0])
    in_jax = convert(original.state_dict(), "jax")
    restored = resnet18(convert(in_jax, "torch"))

    picture = Image.open(files("sklearn.datasets.images") / "china.jpg").resize((224, 224))
    batch = (convert(picture, "torch", dtype="float32").permute(2, 0, 1)[None] / 255 - 0.45) / 0.225
    scores = restored(batch)
    if not torch.equal(scores, original(batch)):
        sys.exit("The outputs differ.")
    print(f"ImageNet class {scores.argmax()}; the outputs are identical.")


if __name__ == "__main__":
    main()
