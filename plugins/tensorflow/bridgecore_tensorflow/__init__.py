"""TensorFlow for bridgecore."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import bridgecore_ragged as ragged
from bridgecore import convert
from bridgecore.plugin import (
    IMMUTABLE,
    PLAIN_STRIDES,
    STANDARD,
    Devices,
    Inspection,
    Memory,
    Registry,
    Requirement,
    aligned,
    c_contiguous,
    deferred,
    field_type,
    hookimpl,
    resolve,
)
from bridgecore_numpy import all_text, device, sparse, valid_bools

if TYPE_CHECKING:
    from collections.abc import Iterable

    TensorFlowTensor: TypeAlias = Any
else:
    TensorFlowTensor = field_type("TensorFlowTensor", "tensorflow:Tensor")

__all__ = ["TensorFlowTensor", "as_tf", "make_tf_dataset", "to_tf"]

ops = deferred("bridgecore_tensorflow._ops")
batches = deferred("bridgecore_tensorflow._batches")
datasets = deferred("bridgecore_tensorflow._datasets")
ragged_ops = deferred("bridgecore_tensorflow._ragged")
sparse_ops = deferred("bridgecore_tensorflow._sparse")

_BY_DLPACK = STANDARD | {"bfloat16"}
BY_COPY = frozenset(
    {f"float8_{name}" for name in ("e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")}
    | {"float4_e2m1fn", "int2", "int4", "uint2", "uint4"}
)
DTYPES = _BY_DLPACK | BY_COPY | {"string"}
_DEVICES = Devices(ops.devices, current=ops.current_device)
_same_numbers = Requirement("TensorFlow numbers its GPUs otherwise than CUDA", ops.numbers_as_cuda)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare TensorFlow's kinds and edges."""
    registry.api(2)
    _declare_dense(registry)
    _declare_sparse(registry)
    ragged.declare(
        registry,
        "tensorflow.ragged",
        "tensorflow:RaggedTensor",
        form=ragged.Format(
            ragged_ops.read,
            ragged_ops.wrap,
            gather=ragged_ops.gather,
            reshape="tensorflow:reshape",
        ),
        dtypes=_BY_DLPACK | {"string"},
        devices=_DEVICES,
        traits=ragged_ops.traits,
    )
    registry.gradients("tensorflow", "bridgecore_tensorflow._gradients:ENGINE")
    registry.thread_settings("tensorflow", "bridgecore_tensorflow._settings:capture")
    registry.dataset("tensorflow", datasets.from_stream, "tensorflow:data.Dataset")
    registry.stream("tensorflow:data.Dataset", datasets.batches)
    registry.gives_batches("bridgecore_tensorflow._rows:gives_batches")
    # A module's own lists and dicts also note their variables for checkpoints. They become plain.
    tracked = "tensorflow.python.trackable.data_structures"
    registry.container(f"{tracked}:_DictWrapper")
    registry.container(f"{tracked}:ListWrapper", items=ops.numbered, rebuild=ops.plain_list)


def _declare_dense(registry: Registry) -> None:
    registry.kind(
        "tensorflow",
        "tensorflow:Tensor",
        "tensorflow.python.framework.ops:EagerTensor",
        memory=IMMUTABLE,
        dtypes=ops.dtypes,
        devices=_DEVICES,
        inspection=Inspection(traits=ops.traits, signature=ops.signature),
    )
    registry.kind(
        "tensorflow.variable",
        "tensorflow:Variable",
        role="variant",
        traits=ops.variable_traits,
        memory=Memory(constant=True),
        dtypes=ops.variable_dtypes,
        devices=_DEVICES,
    )
    registry.alias("tf", "tensorflow")
    registry.native("tensorflow", move=ops.move, cast=ops.cast, fits=ops.fits)
    registry.batch(
        "tensorflow",
        stack=batches.stack,
        concat=batches.concat,
        row=batches.row,
        rows=batches.rows,
        take=batches.take,
        put=batches.put,
    )
    registry.spelling("tensorflow:DType", ops.dtype_name)
    for cls in ("DeviceSpec", "config.LogicalDevice", "config.PhysicalDevice"):
        registry.spelling(f"tensorflow:{cls}", ops.device_text)

    # Once a variable has been read sparsely, as by an embedding look-up, every read copies it.
    registry.load(
        "tensorflow.variable",
        "tensorflow",
        "tensorflow:convert_to_tensor",
        strict=ops.share_variable,
    )
    registry.as_("tensorflow", "tensorflow.variable", ops.to_variable)

    text = "strings are Python objects in NumPy"
    tidy = [*PLAIN_STRIDES, c_contiguous, valid_bools]
    registry.as_("tensorflow", "numpy", "numpy:asarray", dtypes=STANDARD, ensures=tidy)
    extended = BY_COPY | {"bfloat16"}
    registry.as_("tensorflow", "numpy", ops.extension_to_host, dtypes=extended, ensures=tidy)
    registry.to_("tensorflow", "numpy.nonnumeric", ops.text_to_host, dtypes=["string"], reason=text)

    # TensorFlow imports memory at any address, and then aborts in the first op.
    needs = [c_contiguous, aligned(64), valid_bools]
    registry.as_("numpy", "tensorflow", ops.from_host, dtypes=_BY_DLPACK, requires=needs)
    registry.to_(
        "numpy",
        "tensorflow",
        ops.copy_from_host,
        dtypes=BY_COPY,
        reason="TensorFlow imports this dtype only by copying",
    )
    registry.to_(
        "numpy.nonnumeric",
        "tensorflow",
        ops.text_from_host,
        dtypes=["string"],
        requires=[all_text],
        reason=text,
    )

    device.declare(
        registry,
        "tensorflow",
        export=ops.export,
        adopt=ops.adopt,
        # TensorFlow keeps a GPU's int32 tensors in host memory.
        dtypes=_BY_DLPACK - {"int32"},
        export_ensures=tidy,
        export_requires=[_same_numbers],
        adopt_requires=[c_contiguous, aligned(64), _same_numbers],
    )


def _declare_sparse(registry: Registry) -> None:
    sparse.declare(
        registry,
        "tensorflow.coo",
        "tensorflow:SparseTensor",
        family="coo",
        read=sparse_ops.read,
        share=sparse_ops.read,
        wrap=sparse_ops.wrap,
        buffers=sparse.Format(("int64",), "columns", alignment=64),
        dtypes=_BY_DLPACK,
        devices=_DEVICES,
        traits=sparse_ops.traits,
    )
    sparse.declare(
        registry,
        "tensorflow.slices",
        "tensorflow:IndexedSlices",
        role="source",
        family="coo",
        read=sparse_ops.read_slices,
        dtypes=_BY_DLPACK,
        devices=_DEVICES,
        traits=sparse_ops.slices_traits,
    )
    registry.native(
        "tensorflow.coo",
        move=sparse_ops.move,
        cast=sparse_ops.cast,
        values=sparse_ops.values,
        cast_requires=[Requirement("the hub can cast it", sparse_ops.needs_tf, dtypes=["bool"])],
    )


def as_tf(x: object) -> Any:
    """Return a TensorFlow tensor that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "tensorflow", copy=False)


def to_tf(x: object) -> Any:
    """Return a TensorFlow tensor (dense or sparse) that is an independent copy of `x`."""
    return convert(x, "tensorflow", copy=True)


def make_tf_dataset(
    data_reader: object, features: Iterable[str] | None = None, dtypes: object = None
) -> Any:
    """Return a `tf.data.Dataset` of the reader's batches, as dicts of tensors with static shapes.

    Args:
        data_reader: A `DataReader`, or any other stream of batches.
        features: The columns to keep, in this order. Default: all.
        dtypes: One dtype for the float columns, a mapping by name, or one for each feature.
    """
    return resolve(datasets.make)(data_reader, features, dtypes)
