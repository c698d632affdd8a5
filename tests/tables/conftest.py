import pytest

from support.frameworks import NAMES
from support.table_libraries import LIBRARIES


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=LIBRARIES)
def other(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=NAMES)
def target(request):
    return request.param
