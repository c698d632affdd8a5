"""Take every tensor of a pretrained ResNet through each installed framework and back.

The weights (47 MB) are downloaded from the Hugging Face Hub on the first run.
"""

import sys
from importlib.util import find_spec

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bridgecore import convert

MODEL = "timm/resnet18.a1_in1k"
FRAMEWORKS = [name for name in ("numpy", "tensorflow", "jax", "mxnet") if find_spec(name)]


def bits(tensor):
    return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


def round_trip(tensor, framework):
    # Naming the dtype keeps bfloat16 in NumPy, which would otherwise get float32.
    there = convert(tensor, framework, dtype=tensor.dtype if tensor.is_floating_point() else None)
    # The int64 counters are int32 in JAX, where they fit exactly.
    return convert(there, "torch", dtype=None if tensor.is_floating_point() else tensor.dtype)


def main():
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    for dtype in (torch.float32, torch.bfloat16):
        tensors = {k: v.to(dtype) if v.is_floating_point() else v for k, v in weights.items()}
        for framework in FRAMEWORKS:
            for name, tensor in tensors.items():
                if bits(round_trip(tensor, framework)) != bits(tensor):
                    sys.exit(f"{name} changed in {framework}.")
            print(f"{dtype} through {framework}: {len(tensors)} tensors, bit for bit")


if __name__ == "__main__":
    main()
