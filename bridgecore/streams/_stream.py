"""A lazy, re-iterable pipeline of batches."""


class Stream:
    """A lazy, re-iterable pipeline of batches."""
