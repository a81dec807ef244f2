"""Each awkward value in each parameter of each public call: it works, or is cleanly refused."""

import contextlib
import gc
import sys
import tempfile
import warnings

import pytest
from awkward import MAKERS, ProtocolError
from caps import cap_memory, capped_time
from entry_points import Scene, entry_points

import gpubuf as gb

pytestmark = [pytest.mark.backends("cpu", "fake"), pytest.mark.isolated]

REFUSALS = (TypeError, ValueError, IndexError, OverflowError, BufferError, MemoryError)
REFUSALS += (gb.DeviceError, ProtocolError)
# NumPy raises the same, the last two for a list that changes while it is converted.
FURTHER_REFUSALS = {
    "from_dlpack": AttributeError,
    "load": OSError,
    "Buffer.__setitem__": RuntimeError,
    "Vector.fill": RuntimeError,
}
LEFT_OUT = {
    ("arrays", "an endless iterator"),  # good input, which test_oversized_input.py interrupts
    ("stream", str(2**31)),  # these could be handles, which the driver takes on trust
    ("stream", str(2**32 + 1)),
}


def use(result):
    """Some calls look at their arguments only once their result is used."""
    if isinstance(result, contextlib.AbstractContextManager):
        with result:
            pass
    elif isinstance(result, gb.Future):
        result.result()
    elif isinstance(result, gb.SharedHandle):
        result.open()


def is_accepted(entry, call, parameter, value):
    try:
        use(call(**{parameter: value}))
    except (*REFUSALS, FURTHER_REFUSALS.get(entry.name, ProtocolError)):
        return False
    return True


def check_call(scene, entry, call, parameter, value):
    references = sys.getrefcount(value)
    if is_accepted(entry, call, parameter, value):
        scene.reset()
    else:
        assert scene.is_unchanged(), "a refused call changed something"
    # The counts of plain values move with whatever else the interpreter does.
    if type(value).__module__ != "builtins" and sys.getrefcount(value) != references:
        gb.synchronize()
        gc.collect()
        assert sys.getrefcount(value) == references, "a reference was leaked or stolen"


def sweep(entry):
    scene = Scene()
    call = entry.bind(scene)
    use(call())  # or every refusal might be of another argument
    scene.reset()
    for parameter in entry.parameters.keys() - {"self"}:
        print(entry.name, parameter, flush=True)  # the last line says where a crash was
        for description, make in MAKERS.items():
            if (parameter, description) in LEFT_OUT:
                continue
            try:
                check_call(scene, entry, call, parameter, make())
            except Exception as error:
                error.add_note(f"in {entry.name}({parameter}={description})")
                raise


def test_every_parameter_survives_every_awkward_value():
    cap_memory()
    warnings.simplefilter("ignore")  # NumPy's, about values that do convert
    unraisable = []
    sys.unraisablehook = unraisable.append
    for info in gb.devices():
        gb.lock_table(info.device)  # which stays
    live = gb.allocations()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for entry in entry_points():
            with capped_time():
                sweep(entry)
            gc.collect()
            gb.synchronize()
            assert (gb.allocations(), unraisable) == (live, []), entry.name
