"""Batches that arrive converted and already on the device. See docs/streams.md."""

from bridgecore._homes import offer

__all__ = [
    "Contents",
    "Detached",
    "Divided",
    "IfPresent",
    "OwnArrays",
    "PathOn",
    "Place",
    "Selection",
    "Stream",
    "TableReader",
    "to_read",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bridgecore_streams.datasets import Selection
    from bridgecore_streams.divided import Divided
    from bridgecore_streams.place import Place
    from bridgecore_streams.prefetch import Detached
    from bridgecore_streams.readers.contents import Contents
    from bridgecore_streams.readers.fields import IfPresent, to_read
    from bridgecore_streams.readers.opening import OwnArrays
    from bridgecore_streams.readers.paths import PathOn
    from bridgecore_streams.stream import Stream
    from bridgecore_streams.table_reader import TableReader
else:
    offer(
        globals(),
        {
            "bridgecore_streams.datasets": "Selection",
            "bridgecore_streams.place": "Place",
            "bridgecore_streams.prefetch": "Detached",
            "bridgecore_streams.divided": "Divided",
            "bridgecore_streams.readers.contents": "Contents",
            "bridgecore_streams.readers.opening": "OwnArrays",
            "bridgecore_streams.readers.fields": "IfPresent to_read",
            "bridgecore_streams.readers.paths": "PathOn",
            "bridgecore_streams.stream": "Stream",
            "bridgecore_streams.table_reader": "TableReader",
        },
    )
