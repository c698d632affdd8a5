"""The work on rows behind `TableReader`. Importing this does not import NumPy."""

from bridgecore.plugin import Registry, deferred

conform = deferred("bridgecore_numpy.readers.conform")
order = deferred("bridgecore_numpy.readers.order")
packed = deferred("bridgecore_numpy.readers.packed")
batches = deferred("bridgecore_numpy.readers.batches")


def declare(registry: Registry) -> None:
    """Declare the services that `bridgecore.streams` reads tables with."""
    registry.service("reader.conformer", conform.Conformer)
    registry.service("example.portable", "bridgecore_numpy.tables.pickling:portable")
    registry.service("reader.for_shuffling", packed.for_shuffling)
    for name in ("permutation", "deal", "ascending"):
        registry.service(f"reader.{name}", getattr(order, name))
    for name in ("blocks", "slices", "plain_numbers"):
        registry.service(f"reader.{name}", getattr(batches, name))
