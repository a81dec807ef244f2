"""Fixtures for the exchange of arrays with other libraries."""

import foreign
import pytest
from foreign_arrays import FOREIGN_KINDS, Allocator


@pytest.fixture
def allocate():
    """Makes ForeignArrays of random values: `allocate(kind, shape, dtype, device)`."""
    with Allocator() as allocator:
        yield allocator


@pytest.fixture(params=FOREIGN_KINDS)
def array(request, allocate):
    """A ForeignArray in each kind of memory that the backend has."""
    return allocate(request.param)


@pytest.fixture
def nearest_kind(backend):
    """For tests that need one kind of foreign memory only."""
    return "host" if backend == "cpu" else "device"


@pytest.fixture(scope="session")
def foreign_stream():
    return foreign.Stream()
