"""Reads any table as batches of one schema."""


class TableReader:
    """Reads any table as batches of one schema."""
