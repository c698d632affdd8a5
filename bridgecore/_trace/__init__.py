"""Finds hidden copies: `trace` records what each conversion did, and which line asked for it."""

from bridgecore._trace.records import Trace, trace

__all__ = ["Trace", "trace"]
