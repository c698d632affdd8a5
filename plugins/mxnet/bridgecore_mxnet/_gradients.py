"""MXNet's part in `bridge`. No gradient crosses, so a call raises while MXNet records one."""

from __future__ import annotations

from typing import Any

import numpy as np

from bridgecore.plugin import Engine
from bridgecore_mxnet._ops import mx, parameter_data


class MXNetEngine(Engine):
    def tracks(self, x: Any) -> bool:
        # MXNet does not tell which arrays are in its graph. Its bfloat16 is a record.
        return bool(mx.autograd.is_recording()) and np.dtype(x.dtype).kind in "fV"

    def read(self, x: Any) -> Any:
        return parameter_data(x) if isinstance(x, mx.gluon.Parameter) else x


ENGINE = MXNetEngine()
