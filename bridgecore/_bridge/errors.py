"""The errors of `bridge`."""

from bridgecore._errors import BridgeError


class GradientError(BridgeError):
    """A gradient is being recorded, and `bridge` cannot carry it."""


class ShapeError(BridgeError, ValueError):
    """A traced `bridge` call's result shapes are unknown, or not as declared."""
