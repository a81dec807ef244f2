import pytest

import gpubuf as gb
from gpubuf import _streaming


@pytest.fixture
def npy(tmp_path):
    return tmp_path / "array.npy"


@pytest.fixture
def small_chunks(monkeypatch):
    """Small arrays go the way of huge ones: in many pinned chunks, on three threads."""
    monkeypatch.setattr(_streaming, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(_streaming, "LEAST_BYTES_TO_PIN", 0)
    settings = gb.configure()
    gb.configure(threads=3)
    yield
    gb.configure(**settings)
