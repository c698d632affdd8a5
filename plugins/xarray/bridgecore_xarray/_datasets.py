"""A `Dataset` as a container of its variables, and as the target for a mapping or a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import pandas as pd
import xarray as xr

import bridgecore
from bridgecore import LossError, Plan, Step, convert, explain
from bridgecore_xarray import _labels


def variables(dataset: Any) -> dict[Any, Any]:
    return dict(dataset.data_vars)


def rebuild(dataset: Any, children: dict[Any, Any]) -> Any:
    """Return a `Dataset` with the old one's other labels, or a dict of other arrays."""
    if not isinstance(result := _combined(children), xr.Dataset):
        return result
    apart = dataset.coords.to_dataset().drop_vars([*result.variables], errors="ignore")
    if apart.coords:  # These run along a dimension that no variable has, as bounds do.
        result = result.assign_coords(apart.copy(deep=True).coords)
    result.attrs, result.encoding = deepcopy(dataset.attrs), dict(dataset.encoding)
    return result


def rebuild_tree(tree: Any, children: dict[Any, Any]) -> Any:
    """Return a `DataTree` as `rebuild` does a `Dataset`. Its items are variables and subtrees."""
    branches = {name: children[name] for name in tree.children}
    own = rebuild(tree.to_dataset(inherit=False), {name: children[name] for name in tree.data_vars})
    if all(isinstance(each, (xr.Dataset, xr.DataTree)) for each in (own, *branches.values())):
        return xr.DataTree(own, branches, tree.name)
    return children


def join(how: str, datasets: Sequence[Any], arguments: dict[str, Any]) -> Any:
    return _combined(getattr(bridgecore, how)(list(map(variables, datasets)), **arguments))


def _combined(children: Any) -> Any:
    if not (isinstance(children, dict) and {*map(type, children.values())} <= {xr.DataArray}):
        return children
    try:
        xr.align(*children.values(), join="exact", copy=False)  # Else rows would be added.
        return xr.Dataset(children)
    except ValueError as error:
        raise LossError(
            f"These arrays do not fit in one Dataset: {error}\nGive them matching dimensions, or "
            "convert to 'xarray' for a dict of DataArrays."
        ) from error


def build(value: Any, _to: Any, options: dict[str, Any]) -> Any:
    """Return the value as a `Dataset`, with the labels of `like=` that fit each variable."""
    like = options.get("like")
    source, target, rest = _first_step(value, options)
    result = convert(source, target, **rest)
    if isinstance(result, pd.DataFrame):
        arrays = _columns(result, like, copy=options.get("copy") is not False)
    elif isinstance(result, Mapping):
        arrays = dict(result)
    else:
        raise LossError(
            f"A {type(value).__name__} of tables is not one Dataset. Convert each, or concat them."
        )
    for name, array in arrays.items():
        if not isinstance(array, xr.DataArray):
            raise LossError(f"{name!r} is no array, so it is no variable of a Dataset. Remove it.")
    labelled = {name: _labelled(name, array, like) for name, array in arrays.items()}
    if not isinstance(result, xr.Dataset):
        return _combined(labelled)
    is_done = all(labelled[name] is arrays[name] for name in arrays)
    return result if is_done else rebuild(result, labelled)


def explain_build(value: Any, _to: Any, options: dict[str, Any]) -> Plan:
    source, target, rest = _first_step(value, options)
    plan = explain(source, target, **rest)
    if target == "xarray" or options.get("copy") is False:
        return plan
    last = Step(plan.target, "xarray", True, "each variable gets its own memory", None)
    return Plan(plan.source, (*plan.steps, last))


def _first_step(value: Any, options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Return the call that gives the variables: as `DataArray`s, or as the columns of a frame."""
    rest = {name: item for name, item in options.items() if name != "like"}
    if isinstance(value, xr.DataArray):
        value = {0 if value.name is None else value.name: value}
    if isinstance(value, xr.Dataset):
        return value, "xarray", rest
    if isinstance(value, Mapping) and bridgecore.framework_of(value) is None:
        lists = (list, tuple, range, int, float, complex)
        arrays = {n: convert(x, "numpy") if isinstance(x, lists) else x for n, x in value.items()}
        return arrays, "xarray", rest
    return value, pd.DataFrame, rest | {"readonly": True, "copy": rest.get("copy") and None}


def _columns(frame: Any, like: Any, *, copy: bool) -> dict[Any, Any]:
    names = frame.columns.tolist()
    if len(set(names)) < len(names):
        raise LossError(
            "Two columns have one name, and a Dataset finds its variables by name. Rename one."
        )
    if like is not None and names == [*range(len(like))]:
        is_same_shape = all(variable.shape == (len(frame),) for variable in like.values())
        names = list(like) if is_same_shape else names
    return {
        name: _labels.around(xr.DataArray, column, column.array.copy())
        if isinstance(column.dtype, pd.CategoricalDtype)  # As an array, it would become its codes.
        else convert(column, "xarray", copy=copy)
        for name, (_, column) in zip(names, frame.items(), strict=True)
    }


def _labelled(name: Any, array: Any, like: Any) -> Any:
    """Label it as the variable of its name, or else as those of its shape, if they agree."""
    models = [] if like is None else [like[name]] if name in like.data_vars else like.values()
    fitting = {model.dims: model for model in models if model.shape == array.shape}
    if len(fitting) == 1:
        array = _labels.label(array, *fitting.values())
    # Unnamed axes after the first have nothing in common with those of other variables.
    axes = list(enumerate(array.dims))[1:]
    own = {dim: f"{name}_{dim}" for axis, dim in axes if dim == _labels.default_dim(axis)}
    return array.rename(own) if own else array
