"""The work on rows behind `TableReader`. Importing this does not import NumPy."""

from bridgecore.plugin import Registry


def declare(registry: Registry) -> None:
    """Declare the services that `bridgecore.streams` reads tables with."""
    registry.service("reader.conformer", f"{__name__}.conform:Conformer")
    registry.service("reader.for_shuffling", f"{__name__}.packed:for_shuffling")
    registry.service("reader.fingerprint", f"{__name__}.fingerprint:fingerprint")
    for name in ("permutation", "deal", "ascending"):
        registry.service(f"reader.{name}", f"{__name__}.order:{name}")
    for name in ("blocks", "slices", "plain_numbers"):
        registry.service(f"reader.{name}", f"{__name__}.batches:{name}")
