import pytest

from support.environment import ASKED
from support.frameworks import NAMES
from support.table_libraries import LIBRARIES

# These import their libraries, so a marker would come too late.
NEEDS = {
    "test_like_shortcuts.py": {"pandas", "arrow", "polars"},
    "test_labels.py": {"pandas", "arrow", "polars"},
    "test_nested.py": {"pandas", "arrow", "polars"},
    "test_odd_tables.py": {"pandas", "arrow", "polars"},
    "test_schemas.py": {"pandas", "arrow", "polars"},
    "test_storage_forms.py": {"pandas", "arrow"},
}
collect_ignore = [name for name, needs in NEEDS.items() if not needs <= set(ASKED)]


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=LIBRARIES)
def other(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=NAMES)
def target(request):
    return request.param
