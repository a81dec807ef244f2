"""What a failure of the driver says, and what it leaves behind."""

import fake_driver
import pytest
from operations import staged_round_trip

import gpubuf as gb

pytestmark = pytest.mark.backends("fake")


def test_an_error_names_the_call_and_its_result():
    buffer = gb.empty(10)
    expected = "cuLaunchKernel.*CUDA_ERROR_UNKNOWN"
    with fake_driver.failing("cuLaunchKernel"), pytest.raises(gb.DeviceError, match=expected):
        buffer[::2].fill(1)


@pytest.mark.isolated(FAKE_CUDA_PINNED_MIB=0)
def test_staging_that_could_not_be_pinned_can_be_resized():
    staged_round_trip()
    fake_driver.reset_counters()
    gb.configure(staging_bytes=16 * 2**20)
    assert fake_driver.calls("cuMemHostAlloc") == 1, "pinning is tried again"
    staged_round_trip()
