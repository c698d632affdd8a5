import numpy as np
import xarray as xr

from bridgecore.testing import Conformance, Native
from bridgecore_xarray._ops import Unread


def labelled(array):
    dims = [f"axis{axis}" for axis in range(array.ndim)]
    return xr.DataArray(array, {dim: range(n) for dim, n in zip(dims, array.shape, strict=True)})


class TestXarray(Conformance):
    plugin = "xarray"
    natives = {
        "xarray": Native(make=labelled, read=lambda x: x.to_numpy()),
        "xarray.variable": Native(make=lambda a: labelled(a).variable, read=lambda x: x.to_numpy()),
        "xarray.unread": Native(
            make=lambda a: Unread(lambda: a), read=lambda x: np.array(x.read())
        ),
    }
