import pytest
from peers import Peer, drop_all


@pytest.fixture(scope="session")
def lasting_peer():
    with Peer() as peer:
        yield peer
        peer.exit()


@pytest.fixture
def peer(lasting_peer):
    """The same process for all tests that leave it running, since CUDA takes seconds to start."""
    yield lasting_peer
    lasting_peer(drop_all)
