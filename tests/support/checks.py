"""Calls that also hold `explain` against `convert`."""

import pytest

from bridgecore import convert, explain


def refused(error, match, x, to=None, **options):
    """Check that both functions raise the error, with one message."""
    with pytest.raises(error, match=match) as explained:
        explain(x, to, **options)
    with pytest.raises(error, match=match) as converted:
        convert(x, to, **options)
    assert str(explained.value) == str(converted.value)
