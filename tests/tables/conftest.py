import pytest

from support.environment import ASKED
from support.frameworks import NAMES
from support.table_libraries import LIBRARIES

# It imports all three libraries, so a marker would come too late.
collect_ignore = [] if {"pandas", "arrow", "polars"} <= set(ASKED) else ["test_odd_tables.py"]


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=LIBRARIES)
def other(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=NAMES)
def target(request):
    return request.param
