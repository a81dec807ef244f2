"""DLPack producers whose C table is broken, and errors that no fallback may swallow."""

import ctypes

import dlpack
import pytest
from dlpack import Producer
from foreign_arrays import needs_driver
from support import assert_identical

import gpubuf as gb

BROKEN = {
    "no export": {"export": dlpack.Export()},
    "no current_stream": {"current_stream": dlpack.CurrentStream()},
    "export gives nothing": {"export": dlpack.Export(lambda producer, out: 0)},
    "export fails silently": {"export": dlpack.Export(lambda producer, out: -1)},
}


def check_falls_back_to_the_method(array, table):
    members = {"__dlpack_c_exchange_api__": dlpack.capsule_of_table(table)}
    producer = type("Broken", (Producer,), members)(array)
    assert_identical(gb.wrap(producer), array.model)
    gb.synchronize()
    assert (len(producer.streams), producer.lent) == (1, 0)


@pytest.mark.parametrize("fields", BROKEN.values(), ids=BROKEN)
def test_a_broken_table_is_left_alone(allocate, nearest_kind, fields):
    check_falls_back_to_the_method(allocate(nearest_kind), dlpack.new_table(1, **fields))


@needs_driver
def test_a_table_that_fails_to_name_its_stream_is_left_alone(allocate):
    table = dlpack.new_table(1, current_stream=dlpack.CurrentStream(lambda *arguments: -1))
    check_falls_back_to_the_method(allocate("device"), table)


def test_a_table_that_is_its_own_older_version_is_left_alone(allocate):
    table = dlpack.new_table(2)
    table.older_table = ctypes.addressof(table)
    check_falls_back_to_the_method(allocate("host"), table)


def test_ctrl_c_in_the_second_protocol_is_not_swallowed(allocate):
    class Interrupted(Producer):
        def __dlpack__(self, **keywords):
            raise BufferError

        @property
        def __cuda_array_interface__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gb.wrap(Interrupted(allocate("host")))
