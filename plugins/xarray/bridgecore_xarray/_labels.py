"""Dimensions, coordinates and names: a value's own, a table's, and those of `like=`."""

from __future__ import annotations

from typing import Any

import pandas as pd
import xarray as xr

from bridgecore import convert
from bridgecore.extend import Kind, current_graph
from bridgecore_numpy import tables


def default_dim(axis: int) -> str:
    """Return what xarray calls an axis that has no name."""
    return f"dim_{axis}"


def _index(x: Any, axis: int) -> Any:
    return x.indexes.get(x.dims[axis]) if isinstance(x, xr.DataArray) and axis < x.ndim else None


def is_named(_kind: Kind, x: Any) -> bool:
    """Return whether the value has names for the columns of a table."""
    return (getattr(x, "name", None) if x.ndim == 1 else _index(x, 1)) is not None


def with_values(x: Any, values: Any, deep: bool) -> Any:
    """Return the labels around new values of the same shape."""
    if isinstance(getattr(x, "variable", x), xr.IndexVariable):  # Its values cannot be replaced.
        x = x.to_base_variable() if isinstance(x, xr.Variable) else x.astype(x.dtype)
    result = x.copy(deep=deep, data=values)
    if result.dtype != x.dtype:
        result.encoding = {}  # It would cast the values back when they are written to a file.
    return result


def as_class(cls: type, x: Any) -> Any:
    """Return a `DataArray` as a `Variable`, or the reverse."""
    return x.variable.copy(deep=False) if cls is xr.Variable else xr.DataArray(x)


def around(cls: type, source: Any, values: Any) -> Any:
    """Return the values with the index and the names that their source has, if it is a table."""
    dims = list(map(default_dim, range(values.ndim)))
    kind = current_graph().kind_of(source)
    if cls is xr.Variable:
        return xr.Variable(dims, values)
    if not kind.family.by_column or kind.role == "source" or values.dtype.names:
        return xr.DataArray(values, dims=dims)
    axes, name = tables.indexes_of(source)[:1] or [None], None
    if kind.layout == "column":
        name = None if (own := getattr(source, "name", None)) == "" else own
    elif isinstance(source, pd.DataFrame):
        axes.append(source.columns)
    else:
        columns = convert(source, "numpy.table", readonly=True).columns
        axes.append(pd.Index([column.name for column in columns if not column.is_index]))
    result = xr.DataArray(values, dims=dims, name=name)
    for axis, index in enumerate(axes):
        if index is not None and len(index) == values.shape[axis] and tables.has_labels(index):
            dim = dims[axis] if index.name in (None, *result.dims) else index.name
            result = result.rename({dims[axis]: dim}).assign_coords(coordinates(index, dim))
    return result


def coordinates(index: Any, dim: Any) -> Any:
    """Return a pandas index as the coordinates of a dimension."""
    if isinstance(index, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(index, dim)
    return {dim: (dim, index.copy(deep=True).rename(dim))}


def onto_pandas(x: Any, result: Any) -> Any:
    """Give a new frame or Series the labels of its source."""
    if (index := _index(x, 0)) is not None:
        result.index = index.copy()
    name = getattr(x, "name", None)
    if result.ndim == 1:
        result.name = name
    elif (names := _index(x, 1)) is not None:
        result.columns = names.copy()
    elif x.ndim == 1 and name is not None:
        result.columns = [name]
    return result


def named_columns(x: Any, values: Any) -> Any:
    """Return the values as a table or a column under the source's names, if it has some."""
    index = _index(x, 1) if x.ndim == 2 else None
    name = getattr(x, "name", None) if x.ndim == 1 else None
    if index is None and name is None:
        return values
    table = convert(values, "numpy.table" if x.ndim == 2 else "numpy.column", readonly=True)
    pairs = zip(table.columns, [name] if index is None else index.tolist(), strict=True)
    columns = [column.replaced(name=name) for column, name in pairs]
    named = (tables.Table if x.ndim == 2 else tables.Vector)(table.source, columns)
    named.is_tensor = True
    return named


def labelled_as(values: Any, model: Any) -> Any:
    """Return the values with all the labels of a `DataArray` of their shape, or else None."""
    if model is None or values.shape != model.shape:
        return None
    if isinstance(model.variable, xr.IndexVariable):  # Its values cannot be replaced.
        return xr.DataArray(values, model.coords, model.dims, model.name)
    labelled = model.copy(deep=False, data=values)
    labelled.attrs, labelled.encoding = {}, {}  # They describe the model's own values.
    return labelled


def _is_bare(x: Any) -> bool:
    return x.name is None and not (x.coords or x.attrs or x.encoding)


def label(result: Any, model: Any, _source: object = None, _named: bool = False) -> Any:
    """Return the result with the labels of `like=` that it lacks, if it has the same shape."""
    if result.shape != model.shape:
        return result
    renames = {
        own: theirs
        for axis, (own, theirs) in enumerate(zip(result.dims, model.dims, strict=True))
        if own == default_dim(axis) and theirs not in result.dims
    }
    dims = tuple(renames.get(dim, dim) for dim in result.dims)
    if isinstance(result, xr.Variable):
        return xr.Variable(dims, result.data, result.attrs, result.encoding) if renames else result
    if len(renames) == result.ndim and result.chunks is None and _is_bare(result):
        return labelled_as(result.data, model)
    labelled = result.rename(renames) if renames else result
    taken = {dim for own in labelled.coords.values() for dim in own.dims}
    free = {own for own, theirs in zip(dims, model.dims, strict=True) if own == theirs} - taken
    others = [
        name
        for name, coordinate in model.coords.items()
        if name in labelled.coords or not free.issuperset(coordinate.dims)
    ]
    if free and (given := model.drop_vars(others).coords):
        labelled = labelled.assign_coords(given)
    name = model.name if result.name is None else result.name
    if labelled.name != name:
        labelled = labelled.copy(deep=False)
        labelled.name = name
    return labelled
