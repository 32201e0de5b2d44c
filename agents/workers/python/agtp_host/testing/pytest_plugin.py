"""The fixture `host`. pytest loads this by itself once the package is installed."""

import sys
from collections.abc import Iterator

import pytest

from ._host import TestHost


@pytest.fixture
def host(request: pytest.FixtureRequest) -> Iterator[TestHost]:
    """A real host for the nearest folder above the test that has `handlers/` or `endpoints/`."""
    parts = "handlers", "endpoints"
    projects = (
        folder for folder in request.path.parents if any((folder / part).is_dir() for part in parts)
    )
    with TestHost(next(projects, request.config.rootpath)) as host:
        yield host
        # pytest shows this only if the test has failed.
        print(host.log, end="", file=sys.stderr)
