"""Holds a fork back while another thread imports a module for bridgecore.

Almost everything is imported on first use. Python would leave that module locked in the child,
whose first conversion would then wait for ever.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# The other thread may itself be waiting for the one that forks.
_PATIENCE_SECONDS = 60.0


def _finish_imports() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline and any(
        thread != get_ident() and _is_importing(frame)
        for thread, frame in sys._current_frames().items()
    ):
        time.sleep(0.005)


def _is_importing(frame: FrameType | None) -> bool:
    """Return whether the import system runs in a call from bridgecore or from a plugin."""
    imports = False
    while frame is not None:
        imports = imports or frame.f_code.co_filename.startswith("<frozen importlib")
        if imports and str(frame.f_globals.get("__name__")).startswith("bridgecore"):
            return True
        frame = frame.f_back
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports)
