"""Every test that takes `fw` runs once for each framework."""

from __future__ import annotations

import pytest

from bridgecore.documents import DocumentArray
from support.documents import SUITES, post
from support.frameworks import NAMES


@pytest.fixture(params=NAMES)
def fw(request):
    return SUITES[request.param]


@pytest.fixture
def posts(fw):
    return DocumentArray[fw.Post](post(fw, i) for i in range(4))


@pytest.fixture(params=["rows", "columns"])
def either(request, posts):
    return posts.stack() if request.param == "columns" else posts
