"""CuPy for bridgecore."""

from bridgecore.plugin import Registry, hookimpl


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare CuPy's kinds and edges."""
