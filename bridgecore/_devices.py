"""Device names: "cpu", "cpu:1", "cuda:0". "cpu:*" is a value spread over several."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from contextvars import ContextVar

from bridgecore._errors import ArgumentError, DeviceError

_SPELLING = re.compile(r"(?:.*/)?(?:device:)?([a-z_]+)(?::(\d+|\*)|\((\d+)\))?")


class DeviceNameError(DeviceError, ArgumentError):
    """The argument is not a valid device name."""


class Placement(str):
    """A device's name, with a framework's own account of how a value is spread over devices.

    Attributes:
        framework: The only framework that can place a value in this way.
        sharding: That framework's object.
        adapts: Whether it is only a model, which gives way where it does not fit a shape.
    """

    framework: str
    sharding: Hashable
    adapts: bool

    def __new__(cls, name: str, framework: str, sharding: Hashable, adapts: bool) -> Placement:
        """Return the name, with those facts."""
        self = super().__new__(cls, name)
        self.framework, self.sharding, self.adapts = framework, sharding, adapts
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and vars(self) == vars(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.sharding)

    def __str__(self) -> str:
        return self


def is_at(device: str, asked: str) -> bool:
    """Return whether a value on the device is where `asked` wants it."""
    return bool(getattr(device, "sharding", device) == getattr(asked, "sharding", asked))


def device_name(text: str) -> str:
    """Return the one name of a device that frameworks spell "gpu(0)", "/GPU:0" or "cuda"."""
    match = _SPELLING.fullmatch(text.lower())
    if match is None:
        raise DeviceNameError(f"{text!r} is not a device. Write it as 'cpu', 'cpu:1' or 'cuda:0'.")
    platform = "cuda" if match[1] == "gpu" else match[1]
    name = f"{platform}:{match[2] or match[3] or 0}"
    return "cpu" if name == "cpu:0" else name


def requested_name(text: str) -> str:
    """Return the name for `device=`. An accelerator without a number stays a bare platform."""
    name = device_name(text)
    return name.partition(":")[0] if text.replace("_", "").isalpha() else name


def is_platform(name: str) -> bool:
    """Return whether the name, such as "cuda", leaves the choice of device to the framework."""
    return ":" not in name and name != "cpu"


def is_spread(device: str) -> bool:
    """Return whether the name stands for several devices."""
    return device.endswith("*")


def is_host(device: str) -> bool:
    """Return whether the device's memory is one block that the CPU can address."""
    return device.partition(":")[0] == "cpu" and not is_spread(device)


Arrival = Callable[[], None]
"""Waits until one transfer to a device has finished."""

arrivals: ContextVar[list[Arrival] | None] = ContextVar("arrivals", default=None)
"""Where a stream collects the waits of the transfers that it starts."""


def pending_arrivals() -> list[Arrival] | None:
    """Return the list that a transfer may leave its wait in, or None if it must finish now.

    A stream calls what is added in the thread that takes the batch, before it hands that over.
    The transfer must still have read all of its source when it returns.
    """
    return arrivals.get()
