"""The conformance suite, which checks what a plugin declares. See docs/plugins.md.

It needs pytest and `bridgecore[numpy]`. Nothing else in the core imports it.
"""

from bridgecore.testing._suite import Conformance
from bridgecore.testing._values import Native

__all__ = ["Conformance", "Native"]
