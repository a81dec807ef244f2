"""Runs a function in a forked child."""

import os
import signal
import traceback

TIME_LIMIT_SECONDS = 60
_TRUE, _FALSE, _RAISED = 10, 11, 12


def run_forked(function, *arguments):
    """The truth of the function's result. A child that raises, hangs or crashes fails the test."""
    child = os.fork()
    if child == 0:
        status = _RAISED
        try:
            signal.alarm(TIME_LIMIT_SECONDS)
            status = _TRUE if function(*arguments) else _FALSE
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (_TRUE, _FALSE), f"{function.__name__}{arguments} ended with {status}"
    return status == _TRUE
