"""GPUBUF_REPORT_LEAKS prints what is still live at exit."""

import pytest

pytestmark = pytest.mark.backends("cpu", "fake")

LEAK = """
    import gpubuf as gb

    gb.empty(9, label="released")
    kept = gb.empty(9, label="kept")
"""


def test_the_report_goes_to_standard_error(run_child):
    result = run_child(LEAK + "    print(gb.report(), end='')", GPUBUF_REPORT_LEAKS=1)
    assert result.stdout in result.stderr
    assert "'kept'" in result.stderr
    assert "released" not in result.stderr


@pytest.mark.parametrize("value", [None, "", "0"])
def test_it_is_off_unless_asked_for(run_child, value):
    assert run_child(LEAK, GPUBUF_REPORT_LEAKS=value).stderr == ""


def test_it_is_silent_if_nothing_is_live(run_child):
    code = LEAK + "    assert kept.ptr; del kept; wrapped = gb.wrap(bytes(9))"
    assert run_child(code, GPUBUF_REPORT_LEAKS=1).stderr == ""


def test_a_copy_that_is_pending_at_exit_is_no_leak(run_child):
    code = """
        import numpy as np
        import gpubuf as gb

        gb.copy_async(gb.empty(2**22), np.ones(2**22))
    """
    assert run_child(code, GPUBUF_REPORT_LEAKS=1).stderr == ""


@pytest.mark.backends("fake")
def test_a_dropped_texture_is_no_leak(run_child):
    code = "import gpubuf as gb; gb.empty(9, align=512).texture()"
    assert run_child(code, GPUBUF_REPORT_LEAKS=1).stderr == ""


def test_it_keeps_the_exit_status_and_survives_an_ascii_terminal(run_child):
    code = LEAK + r"    odd = gb.empty(9, label='\xe9\ud800'); raise SystemExit(3)"
    result = run_child(code, status=3, GPUBUF_REPORT_LEAKS=1, PYTHONIOENCODING="ascii")
    assert r"'\xe9\ud800'" in result.stderr


@pytest.mark.backends("fake")
def test_it_does_not_start_cuda(run_child):
    code = """
        import atexit
        import fake_driver

        atexit.register(lambda: print(fake_driver.calls()))  # runs after gpubuf's handler
        import gpubuf as gb

        kept = gb.empty(9, kind="host", label="kept")
    """
    result = run_child(code, GPUBUF_REPORT_LEAKS=1)
    assert (result.stdout, "'kept'" in result.stderr) == ("0\n", True)
