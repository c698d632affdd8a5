"""The one pluggy hook. It runs once per plugin, and never during a conversion."""

import pluggy

from bridgecore._graph.registry import Registry

PROJECT = "bridgecore"

hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a plugin's `bridgecore_register` function."""


@pluggy.HookspecMarker(PROJECT)
def bridgecore_register(registry: Registry) -> None:
    """Declare the plugin's kinds and edges, without importing its framework."""
