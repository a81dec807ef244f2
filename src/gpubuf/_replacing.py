"""Writes a file completely or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(name: str) -> Iterator[BinaryIO]:
    """Lend a new file, which takes the place of `name` if the block ends without an error."""
    target = Path(os.path.realpath(name))  # A symbolic link stays, and its target is replaced.
    old_permissions = _permissions_of_writable(target)
    temporary = target.with_name(f".gpubuf-{os.urandom(8).hex()}.tmp")
    try:
        # Unlike one from tempfile, this file gets the permissions of any other new file.
        with temporary.open("x+b") as file:
            if old_permissions is not None:
                temporary.chmod(old_permissions)
            yield file
            if old_permissions is not None:
                # Or a crash could keep the renaming but not the data, and so lose both versions.
                file.flush()
                os.fsync(file)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _permissions_of_writable(path: Path) -> int | None:
    """None if there is no such file. Refuses what a renaming would destroy without asking."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
    if not os.access(path, os.W_OK, effective_ids=True):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)
