"""A lock for each container, which no forked child inherits held."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

_instances: WeakValueDictionary[int, "Locking"] = WeakValueDictionary()


class Locking:
    """Readers take `_lock`, and writers `_changing()`."""

    def __init__(self) -> None:
        self._unlock()
        _instances[id(self)] = self

    def _unlock(self) -> None:
        self._lock = threading.RLock()
        self._is_changing = False

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            if self._is_changing:
                raise RuntimeError(
                    f"this thread is in the middle of changing the {type(self).__name__}, "
                    "so a signal's handler cannot"
                )
            try:
                self._is_changing = True
                yield
            finally:
                self._is_changing = False


def _unlock_all() -> None:
    for instance in _instances.values():
        instance._unlock()


os.register_at_fork(after_in_child=_unlock_all)
