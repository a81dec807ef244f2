"""What the installed NumPy can do, where releases of NumPy 2 differ."""

import numpy as np
import pytest

_VERSION = np.lib.NumpyVersion(np.__version__)

ARRAY_ASKS_FOR_A_COPY = _VERSION >= "2.1.0"
COPYTO_CHECKS_INTEGERS = _VERSION >= "2.1.0"
HAS_DLPACK_1 = _VERSION >= "2.1.0"
DLPACK_IMPORTS_ARE_WRITABLE = _VERSION >= "2.2.5"
SURVIVES_SHRINKING_LISTS = _VERSION >= "2.4.6"


def needs(ability):
    return pytest.mark.skipif(not ability, reason="needs a later NumPy")
