"""The hub for CUDA memory, and the one declaration that joins a framework to it.

Importing this imports neither NumPy nor the driver.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from bridgecore.plugin import (
    Devices,
    Function,
    Registry,
    Requirement,
    c_contiguous,
    deferred,
    forward_strides,
    resolve,
    whole_elements,
)
from bridgecore_numpy import _protocols

__all__ = ["HUB", "PLACES", "declare", "declare_hub"]

_arrays = deferred("bridgecore_numpy.device.arrays")
_driver = deferred("bridgecore_numpy.device.driver")
_remote = deferred("bridgecore_numpy.device.remote")
_sources = deferred("bridgecore_numpy.device.sources")

_HOST_MEMORY = (1, 3, 11)  # Plain, and pinned for CUDA or ROCm, as DLPack numbers them.
_CUDA_MEMORY = (2, 13)  # Plain and managed.

HUB = "dlpack.device"
PLACES = _driver.places

CAPTURE_STREAMS: dict[str, Function] = {}
"""By framework, the `streams` function that `declare` was given."""


def declare(
    registry: Registry,
    kind: str,
    *,
    export: Function,
    adopt: Function,
    streams: Function | None = None,
    dtypes: Collection[str] | None = None,
    export_ensures: Iterable[Requirement] = (),
    export_requires: Iterable[Requirement] = (),
    adopt_requires: Iterable[Requirement] = (),
) -> None:
    """Let a dense kind share memory with every other kind on the same GPU.

    Args:
        registry: The plugin's registry.
        kind: The kind's name.
        export: Returns a value's `DeviceArray`.
        adopt: Returns a value over a `DeviceArray`, which speaks `__dlpack__`.
        streams: `streams(index)` returns the handles of the streams on which the framework may
            be capturing a CUDA graph. It is asked only once the framework is imported.
        dtypes: The only dtypes that can cross. Default: all.
        export_ensures: What the results of `export` always meet. Default: nothing.
        export_requires: What `export` needs.
        adopt_requires: What `adopt` needs.
    """
    if streams is not None:
        registry.uses(streams)
        CAPTURE_STREAMS[kind.partition(".")[0]] = streams
    registry.as_(kind, HUB, export, dtypes=dtypes, requires=export_requires, ensures=export_ensures)
    # DLPack counts strides in elements, and some consumers abort on a negative one.
    needs = [forward_strides, whole_elements, *adopt_requires]
    registry.as_(HUB, kind, adopt, dtypes=dtypes, requires=needs)


def declare_hub(registry: Registry, dtypes: Collection[str]) -> None:
    """Declare the hub, and how capsules and sources without a plugin reach it."""
    facts: dict[str, Any] = {
        "role": "source",
        "devices": Devices(_driver.devices, host=False, current=_driver.current_name),
        "dtypes": dtypes,
    }
    registry.kind(
        HUB, _arrays.DeviceArray, hub=True, traits=_arrays.traits, address=_arrays.address, **facts
    )
    # It copies all the memory that a view spans, so one with gaps is first packed on the GPU.
    for need in (c_contiguous, Requirement("it has gaps", _arrays.is_gapless, mendable=True)):
        registry.transfer(HUB, "numpy", _arrays.download, requires=[need])

    registry.kind(
        "foreign.remote",
        object,
        when=is_remote,
        role="source",
        host=False,
        devices=tuple,  # Only each value can name its device.
        dtypes=None,
        traits=_remote.traits,
    )
    registry.transfer("foreign.remote", "numpy", _remote.download)

    registry.kind(
        "foreign.device", object, when=_protocols.is_on_gpu, traits=_sources.traits, **facts
    )
    registry.as_("foreign.device", HUB, _sources.describe)
    registry.transfer("foreign.device", "numpy", _sources.download)

    needs = [forward_strides, whole_elements]
    for kind, export in (
        ("dlpack", _arrays.capsule),
        ("dlpack.versioned", _arrays.versioned_capsule),
    ):
        registry.as_(kind, HUB, _arrays.from_capsule, peek=_arrays.peek_capsule)
        registry.as_(HUB, kind, export, requires=needs)
        registry.transfer(kind, "numpy", _sources.download_capsule)


def is_remote(value: Any) -> bool:
    """Return whether it speaks DLPack from memory that neither the host nor this hub can read."""
    if not hasattr(type(value), "__dlpack_device__") or not _protocols.speaks_dlpack(value):
        return False
    place = value.__dlpack_device__()[0]
    return place not in _HOST_MEMORY and not (place in _CUDA_MEMORY and resolve(_driver.devices)())
