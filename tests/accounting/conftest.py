"""Lets a test compare the accounts before and after, whatever earlier tests have left alive."""

import gc

import pytest

import gpubuf as gb


@pytest.fixture(autouse=True)
def steady_accounts():
    """Nothing is pending or cached at the start, and no garbage is collected until the end."""
    settings = gb.configure()
    gc.disable()
    gb.synchronize()
    gb.trim()
    yield
    gc.enable()
    gb.configure(**settings)


@pytest.fixture
def label(request):
    """One that no other test uses."""
    return request.node.name
