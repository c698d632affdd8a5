"""PyTorch for bridgecore."""

from __future__ import annotations

import itertools
import operator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import bridgecore_ragged as ragged
from bridgecore import convert
from bridgecore.plugin import (
    PLAIN_STRIDES,
    STANDARD,
    Devices,
    Inspection,
    Memory,
    Registry,
    Requirement,
    aligned,
    deferred,
    field_type,
    forward_strides,
    has_rank,
    hookimpl,
    resolve,
)
from bridgecore_numpy import device, sparse, valid_bools, writable
from bridgecore_numpy.hints import Kernels

if TYPE_CHECKING:
    from collections.abc import Iterable

    import torch

    TorchTensor: TypeAlias = torch.Tensor
else:
    TorchTensor = field_type("TorchTensor", "torch:Tensor")

__all__ = ["TorchTensor", "as_torch", "make_torch_dataset", "to_torch"]

ops = deferred("bridgecore_torch._ops")
batches = deferred("bridgecore_torch._batches")
casts = deferred("bridgecore_torch._casts")
cuda = deferred("bridgecore_torch._cuda")
datasets = deferred("bridgecore_torch._datasets")
nested = deferred("bridgecore_torch._nested")
sparse_ops = deferred("bridgecore_torch._sparse")

FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
EXTENDED = frozenset({"bfloat16", *(f"float8_{name}" for name in FLOAT8)})
DTYPES = STANDARD | EXTENDED | {"complex32"}
_DEVICES = Devices(ops.devices, current=cuda.current_device, lacks=cuda.lacks)
_KERNELS = Kernels(dense="bridgecore_torch._kernels:writer")

detached = Requirement("it requires grad", mendable=True)
stored = Requirement("its negation or its zeros are lazy, not in memory", mendable=True)
unconjugated = Requirement(
    "its conjugation is not yet applied to memory",
    ops.is_unconjugated,
    dtypes=["complex64", "complex128"],
    mendable=True,
)
_tracked = Requirement("it does not require grad", operator.attrgetter("requires_grad"))
_needs_torch = Requirement("the hub can cast it", sparse_ops.needs_torch)
_single_entries = Requirement("it has batches or dense blocks", sparse_ops.has_single_entries)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare torch's kinds and edges."""
    registry.api(2)
    _declare_dense(registry)
    ragged.declare(
        registry,
        "torch.nested",
        "torch:Tensor",
        when=nested.is_nested,
        form=ragged.Format(nested.read, nested.wrap),
        dtypes=STANDARD | {"bfloat16"},
        devices=_DEVICES,
        traits=nested.traits,
        signature=ops.signature,
    )
    _declare_sparse(registry)
    registry.gradients("torch", "bridgecore_torch._gradients:ENGINE")
    registry.modules(
        "torch",
        "bridgecore_torch.modules:BridgedModule",
        {"torch.nn:Module": "bridgecore_torch._modules:take_apart"},
    )
    registry.thread_settings("torch", "bridgecore_torch._settings:capture")
    registry.dataset("torch", datasets.from_stream, datasets.Batches)
    for cls in ("DataLoader", "IterableDataset"):
        registry.stream(f"torch.utils.data:{cls}")
    registry.gives_batches("bridgecore_torch._rows:gives_batches")
    # They become a plain dict and list: a module would wrap tensors anew, and cut their graph.
    registry.container("torch.nn:ParameterDict")
    registry.container("torch.nn:ParameterList", items=ops.numbered, rebuild=ops.parameter_list)
    registry.structures("bridgecore_torch._tensordicts:structure_of")
    registry.pytrees("torch", "bridgecore_torch._pytrees:structure_of")


def _declare_dense(registry: Registry) -> None:
    registry.kind(
        "torch",
        "torch:Tensor",
        memory=Memory(alignment=16, exports_require=[stored, unconjugated], hints=_KERNELS),
        dtypes=DTYPES,
        devices=_DEVICES,
        inspection=Inspection(
            traits=ops.traits, signature=ops.signature, identity=ops.identity, survey=ops.survey
        ),
    )
    registry.native("torch", move=ops.move, cast=ops.cast, fits=ops.fits, prepare=casts.prepare)
    registry.batch(
        "torch",
        stack="torch:stack",
        row=operator.getitem,
        concat=batches.concat,
        plan=batches.plan,
        rows=batches.rows,
        take=batches.take,
        put=batches.put,
        trim=batches.trim,
    )
    registry.spelling("torch:dtype", ops.dtype_name)
    registry.spelling("torch:device", str)

    view: dict[str, Any] = {"peek": ops.peek, "ensures": PLAIN_STRIDES}
    registry.as_("torch", "numpy", ops.plain_to_host, dtypes=STANDARD, requires=[detached], **view)
    registry.as_("torch", "numpy", ops.to_host, dtypes=STANDARD | EXTENDED, **view)

    # Vector instructions on complex128 fault at any other address.
    needs = [forward_strides, aligned(16, dtypes=["complex128"])]
    plain = STANDARD - {"uint64"}  # torch refuses one of NumPy's two classes for that dtype.
    registry.as_("numpy", "torch", "torch:from_numpy", dtypes=plain, requires=[*needs, writable])
    registry.as_("numpy", "torch", ops.from_host, dtypes=STANDARD | EXTENDED, requires=needs)

    device.declare(
        registry,
        "torch",
        export=cuda.export,
        adopt=cuda.adopt,
        streams=cuda.streams,
        export_ensures=PLAIN_STRIDES,
        export_requires=[replace(valid_bools, test=cuda.has_valid_bools)],
        adopt_requires=needs,
    )


def _declare_sparse(registry: Registry) -> None:
    facts: dict[str, Any] = {
        "read": sparse_ops.read,
        "dtypes": STANDARD | {"bfloat16"},
        "devices": _DEVICES,
        "inspection": Inspection(traits=ops.traits, signature=ops.signature),
    }
    formats = {"coo": sparse.Format(("int64",), "rows"), "csr": None, "csc": None}
    for layout, buffers in formats.items():
        sparse.declare(
            registry,
            f"torch.{layout}",
            "torch:Tensor",
            when=getattr(sparse_ops, f"is_{layout}"),
            family=layout,
            share=sparse_ops.share,
            share_requires=[_single_entries],
            wrap=sparse_ops.wrap,
            buffers=buffers,
            **facts,
        )
    sparse.declare(
        registry, "torch.blocked", "torch:Tensor", when=sparse_ops.is_blocked, family="csr", **facts
    )
    kinds = {"dense": "torch"} | {layout: f"torch.{layout}" for layout in formats}
    for kind in [*(f"torch.{layout}" for layout in formats), "torch.blocked"]:
        registry.native(
            kind,
            move=sparse_ops.move,
            cast=sparse_ops.cast,
            values=sparse_ops.values,
            cast_requires=[_needs_torch],
        )
    # The hub is faster and checks more, but only torch's own calls carry a gradient.
    for source, (layout, target) in itertools.product(
        [*kinds.values(), "torch.blocked"], kinds.items()
    ):
        if source == target:
            continue
        needs = [_tracked, has_rank(2)] if layout in ("csr", "csc") else [_tracked]
        registry.to_(source, target, getattr(sparse_ops, f"to_{layout}"), requires=needs)


def as_torch(x: object) -> torch.Tensor:
    """Return a torch tensor that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "torch", copy=False)  # type: ignore[no-any-return]


def to_torch(x: object) -> torch.Tensor:
    """Return a torch tensor that is an independent copy of `x`."""
    return convert(x, "torch", copy=True)  # type: ignore[no-any-return]


def make_torch_dataset(
    data_reader: object, features: Iterable[str] | None = None, dtypes: object = None
) -> torch.utils.data.IterableDataset[Any]:
    """Return an `IterableDataset` of the reader's batches, as dicts of tensors.

    `DataLoader` workers and `torch.distributed` ranks each get rows of their own.

    Args:
        data_reader: A `DataReader`, or any other stream of batches.
        features: The columns to keep, in this order. Default: all.
        dtypes: One dtype for the float columns, a mapping by name, or one for each feature.
    """
    return resolve(datasets.make)(data_reader, features, dtypes)  # type: ignore[no-any-return]
