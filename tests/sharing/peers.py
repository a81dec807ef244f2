"""Other processes, spawned by multiprocessing, that run functions on request."""

import multiprocessing
import os
import resource
import traceback
from unittest import mock

import gpubuf as gb

TIME_LIMIT_SECONDS = 60
SPAWN = multiprocessing.get_context("spawn")

# In a peer, the Buffers and handles that it keeps between requests.
kept = []


def _attempt(function, arguments):
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(traceback.format_exc())
        return None, error.with_traceback(None)


def _serve(connection):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some tests make it abort
    while request := connection.recv():
        reply = _attempt(*request)
        del request  # so that its handles are gone by the time of the reply
        connection.send(reply)
        del reply


class Peer:
    def __init__(self, **env):
        self._connection, theirs = SPAWN.Pipe()
        self._process = SPAWN.Process(target=_serve, args=(theirs,), daemon=True)
        with theirs, mock.patch.dict(os.environ, env):
            self._process.start()

    def __call__(self, function, *arguments):
        self._connection.send((function, arguments))
        assert self._connection.poll(TIME_LIMIT_SECONDS), f"{function.__name__} hangs"
        result, error = self._connection.recv()
        if error:
            raise error
        return result

    def join(self):
        self._process.join(TIME_LIMIT_SECONDS)
        return self._process.exitcode

    def exit(self):
        """Lets it end by itself, with whatever it still keeps."""
        self._connection.send(None)
        assert self.join() == 0

    def kill(self):
        self._process.kill()
        self.join()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._connection.close()


# Requests


def read(handle):
    return handle.open().to_numpy()


def fill(handle, value):
    handle.open().fill(value)


def keep(anything):
    kept.append(anything)


def keep_open(handle):
    kept.append(handle.open())


def read_kept():
    return kept[-1].to_numpy()


def share_kept():
    return kept[-1].share()


def share_new(values):
    return gb.from_numpy(values, shareable=True).share()


def drop_all():
    kept.clear()
    gb.synchronize()
