"""Keras for bridgecore: `bridge_module` makes a layer of another framework's module."""

from bridgecore.plugin import Registry, hookimpl


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Keras's layer. Its arrays are those of its backend."""
    registry.api(2)
    registry.modules("keras", "bridgecore_keras.layers:BridgedLayer")
