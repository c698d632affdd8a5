"""Writes the pickles of one stored version: `python tests/stored/write.py VERSION NAME...`.

A name is `core`, `calls`, `options`, `ragged`, `open_schema`, `modules`, `numpy`, `torch` or `jax`.
Run it with that version's bridgecore on the path, and with the oldest libraries that the tests use:
NumPy 1 cannot read what NumPy 2 writes. A change to what a pickle holds gets the next version, and
earlier files are never written again.

    version 0: commit a2929ff
    version 1: commit 6da53a9
    version 2: the first in which every pickle goes through `bridgecore.stored.restore`
    version 3: an `Attribute` has `unknown` and `counted`
"""

import pickle
import sys
from pathlib import Path

HERE = Path(__file__).parent


def main(version, *names):
    sys.path.insert(0, str(HERE.parent))
    from stored import samples

    folder = HERE / f"version{int(version)}"
    folder.mkdir(exist_ok=True)
    for name in names:
        value = samples.documents(name) if name in samples.POSTS else getattr(samples, name)()
        for protocol in (4, 5):
            with open(folder / f"{name}.{protocol}.pickle", "xb") as file:
                pickle.dump(value, file, protocol)


if __name__ == "__main__":
    main(*sys.argv[1:])
