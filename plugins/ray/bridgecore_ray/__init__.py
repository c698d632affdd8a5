"""Ray Data for bridgecore."""

from bridgecore.plugin import Registry, hookimpl


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Ray Data's kinds and edges."""
