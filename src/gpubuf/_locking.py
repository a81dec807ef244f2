"""A lock for each container, which no forked child inherits held."""

import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

_Method = TypeVar("_Method", bound=Callable[..., None])

_instances: WeakValueDictionary[int, "Locking"] = WeakValueDictionary()


class Locking:
    """Readers take `_lock`, and writers are marked `@changes`."""

    def __init__(self) -> None:
        self._unlock()
        _instances[id(self)] = self

    def _unlock(self) -> None:
        self._lock = threading.RLock()
        self._is_changing = False


def changes(method: _Method) -> _Method:
    @wraps(method)
    def locked(self: Locking, /, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            if self._is_changing:
                raise RuntimeError(
                    f"this thread is in the middle of changing the {type(self).__name__}, "
                    "so a signal's handler cannot"
                )
            try:
                self._is_changing = True
                method(self, *args, **kwargs)
            finally:
                self._is_changing = False

    return cast("_Method", locked)


def _unlock_all() -> None:
    for instance in _instances.values():
        instance._unlock()


os.register_at_fork(after_in_child=_unlock_all)
