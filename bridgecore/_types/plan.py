"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One hop of a plan.

    Attributes:
        source: The kind that it starts from.
        target: The kind that it gives.
        copies: Whether it copies. None if only running it can tell.
        reason: Why it copies, or may.
        bytes_copied: The size of the copy. None if only running it can tell.
        path: Where its value is in a container, such as `['encoder']['weight']`.
    """

    source: str
    target: str
    copies: bool | None = False
    reason: str | None = None
    bytes_copied: int | None = 0
    path: str = ""

    def __str__(self) -> str:
        hop = self.source if self.source == self.target else f"{self.source} -> {self.target}"
        because = f": {self.reason}" if self.reason else ""
        return f"{self.path} {hop} {_verdict(self.copies, self.bytes_copied)}{because}".lstrip()


@dataclass(frozen=True)
class Plan:
    """What a conversion does. `str(plan)` gives each copy's reason.

    Attributes:
        source: The kind of the value, or a container's type.
        steps: The hops, in order. There are none if the value comes back as it is.
    """

    source: str
    steps: tuple[Step, ...]

    @property
    def target(self) -> str:
        """The kind of the result, or of a container's last converted leaf."""
        return self.steps[-1].target if self.steps else self.source

    @property
    def zero_copy(self) -> bool | None:
        """Whether the result shares the source's memory. None if only converting can tell."""
        verdicts = {step.copies for step in self.steps}
        return False if True in verdicts else None if None in verdicts else True

    @property
    def bytes_copied(self) -> int | None:
        """The size of all copies together. None if only converting can tell."""
        sizes = [step.bytes_copied for step in self.steps]
        return None if None in sizes else sum(filter(None, sizes))

    def __str__(self) -> str:
        if not self.steps:
            return f"{self.source}: already as asked"
        copies = None if self.zero_copy is None else not self.zero_copy
        title = f"{self.source} to {self.target}: {_verdict(copies, self.bytes_copied)}"
        return "\n  ".join([title, *map(str, self.steps)])


def _verdict(copies: bool | None, nbytes: int | None) -> str:
    if not copies:
        return "may copy" if copies is None else "shares"
    return "copies" if nbytes is None else f"copies {nbytes:,} bytes"
