"""A lock for each container, which no forked child inherits held."""

import os
import threading
from weakref import WeakValueDictionary

_instances: WeakValueDictionary[int, "Locking"] = WeakValueDictionary()


class Locking:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        _instances[id(self)] = self


def _renew_locks() -> None:
    for instance in _instances.values():
        instance._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)
