"""The work on rows behind `TableReader`. Importing this does not import NumPy."""

from bridgecore.plugin import Registry


def declare(registry: Registry) -> None:
    """Declare the services that `bridgecore.streams` reads tables with."""
