"""What a case is doing, which begins its message however it fails."""

from __future__ import annotations

import faulthandler
from collections.abc import Callable
from typing import Any


class Failure(Exception):  # noqa: N818
    """A case failed. The message has the subject, the input, what happened and the fix."""


class Progress:
    """Tells pytest's process each step before it is taken, and ends the worker if it hangs."""

    def __init__(self, send: Callable[[dict[str, Any]], None], timeout: float) -> None:
        self.timeout = timeout
        self._send = send
        self._doing = self._fix = ""

    def step(self, doing: str, fix: str) -> None:
        """Begin a step. `fix` is the advice if it raises or crashes."""
        self._doing, self._fix = doing, fix
        self._send({"doing": doing, "fix": fix})
        # This watchdog needs no GIL, so it also ends a hang in native code.
        faulthandler.dump_traceback_later(self.timeout, exit=True)

    def failure(self, what: str, fix: str | None = None) -> Failure:
        """Return the error for something that went wrong in this step."""
        return Failure(f"{self._doing}\n{what}\nFix: {fix or self._fix}")
