"""Take a photograph through every installed framework, and print each plan.

Usage: python examples/image.py [PICTURE]

The default is scikit-learn's sample, a photograph by danielbuechele under CC BY 2.0.
"""

import sys
from importlib.resources import files
from importlib.util import find_spec

import numpy as np
from PIL import Image

from bridgecore import convert, explain

FRAMEWORKS = [name for name in ("tensorflow", "jax", "mxnet") if find_spec(name)]


def show(title, x, to, **options):
    print(f"# {title}\n{explain(x, to, **options)}\n")
    return convert(x, to, **options)


def main(path):
    picture = Image.open(path).convert("RGB")
    pixels = show("A PIL image needs no plugin", picture, "numpy")
    show("NumPy and torch share memory", pixels, "torch")

    blue_first = pixels[..., ::-1].transpose(2, 0, 1)
    x = show("One copy mends the strides and casts", blue_first, "torch", dtype="bfloat16")
    for name in FRAMEWORKS:
        x = show(f"On to {name}", x, name)
    result = show("Back to bytes, with every value checked", x, "numpy", dtype="uint8")

    if not np.array_equal(result, blue_first):
        sys.exit("The picture changed.")
    print(f"All {result.size:,} values came back unchanged.")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else files("sklearn.datasets.images") / "china.jpg")
