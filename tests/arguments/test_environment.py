"""Absurd values in the environment give a clear error, or count as the ordinary other value."""

import pytest

pytestmark = pytest.mark.backends("cpu", "fake")


def test_absurd_variables(run_child):
    code = r"""
        import os
        import pytest
        import gpubuf as gb

        for name in ("cuda:", "-1", " 0", "0x1", "%n%s", "\udcff", "x" * 100_000):
            os.environ["GPUBUF_DEVICE"] = name
            with pytest.raises(ValueError, match=r"^GPUBUF_DEVICE .{,200}$"):
                gb.empty(1)
        for name in (str(2**32), "cuda:" + "9" * 1000):
            os.environ["GPUBUF_DEVICE"] = name
            with pytest.raises(gb.DeviceError, match="there is no device"):
                gb.empty(1)
        del os.environ["GPUBUF_DEVICE"]
        kept = gb.from_numpy([1.0] * 100, "f2")
        assert kept.to_numpy().sum() == 100
    """
    absurd = "%n" * 10_000
    assert not run_child(code, GPUBUF_REPORT_LEAKS=absurd, GPUBUF_DISABLE_AVX2=absurd).stderr
