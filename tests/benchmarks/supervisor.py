"""Measure in another process, so that a row which crashes or hangs costs no other row."""

import faulthandler
import multiprocessing
from collections import deque

from .contest import Outcome, Result
from .libraries import OURS
from .measurement import measure


def _send_measurements(connection, rows, options):
    faulthandler.enable()
    for measurement in measure(rows, options):
        connection.send(measurement)
        # This watchdog needs no GIL, and shows where each thread was.
        faulthandler.dump_traceback_later(options.limit, exit=True)


def _measure_in_child(rows, options):
    """Yield what `measure` yields for as long as the child lives. Raise if it ends badly."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_measurements, args=(sender, rows, options), daemon=True)
    with receiver:
        with sender:
            child.start()
        try:
            while True:
                yield receiver.recv()
        except EOFError:
            child.join()
    if child.exitcode:
        raise ChildProcessError(f"it ended with status {child.exitcode}; see standard error")


def measure_supervised(rows, options):
    """Yield what `measure` yields, starting afresh after each row that ends its process."""
    waiting = deque(rows)
    while waiting:
        measurements = _measure_in_child(list(waiting), options)
        bench = next(measurements)
        if len(waiting) == len(rows):
            yield bench
        try:
            for outcome in measurements:
                waiting.popleft()
                yield outcome
        except ChildProcessError as error:
            if not waiting:
                raise
            yield Outcome(waiting.popleft(), None, [Result("process", OURS, failure=str(error))])
