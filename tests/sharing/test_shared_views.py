"""open() gives the same memory, with the same view of it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import peers
import pytest
from peers import SPAWN, TIME_LIMIT_SECONDS, Peer
from support import BFLOAT16, MiB, Twin, assert_identical, random_array

import gpubuf as gb

VIEWS = {
    "whole": lambda array: array,
    "crop": lambda array: array[3:9, 5:],
    "reversed": lambda array: array[::-2, ::-1],
    "transposed": lambda array: array.transpose(2, 0, 1),
    "row": lambda array: array[7],
    "last item": lambda array: array[-1, -1, -1, ...],
    "empty": lambda array: array[:0],
}
ATTRIBUTES = "shape strides dtype kind device label readonly pitch_axis pitch slice_pitch"


def describe(buffer):
    try:
        pitched = buffer.pitched_ptr[1:]
    except ValueError:
        pitched = None
    return [getattr(buffer, name) for name in ATTRIBUTES.split()], pitched, buffer.ptr % 256


def describe_opened(handle):
    return describe(handle.open())


@pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)
def test_a_view_arrives_whole(peer, take):
    placement = {"pitched": True, "pitch_axis": 0, "align_offset": 6, "label": "früh"}
    twin = Twin.random((12, 20, 3), "u2", "device", shareable=True, **placement).view(take)
    handle = twin.actual.share()
    assert peer(describe_opened, handle) == describe_opened(handle) == describe(twin.actual)
    assert_identical(peer(peers.read, handle), twin.model)
    peer(peers.fill, handle, 7)
    twin.model[...] = 7
    twin.check()


def dtype_and_bytes(handle):
    values = peers.read(handle)
    return values.dtype, values.tobytes()


@pytest.mark.parametrize("dtype", ["?", ">i4", "M8[ms]", "S5", "u1,i8", BFLOAT16], ids=str)
def test_any_dtype_arrives(peer, dtype):
    values = random_array(9, dtype)
    buffer = gb.from_numpy(values, values.dtype, shareable=True)
    assert peer(dtype_and_bytes, buffer.share()) == (values.dtype, values.tobytes())


@pytest.mark.parametrize("nbytes", [0, 1, 4096, 2 * MiB, 5 * MiB + 1])
def test_any_size_arrives(peer, nbytes):
    values = random_array(nbytes, "u1")
    assert_identical(peer(peers.share_new, values).open(), values)


def test_a_read_only_buffer_stays_so(peer):
    with gb.Mirror(3, "f8", shareable=True).device("r") as buffer:
        handle = buffer.share()
    with pytest.raises(ValueError, match="read-only"):
        peer(peers.fill, handle, 1)


def test_later_writes_are_seen(peer):
    buffer = gb.zeros(5, shareable=True)
    peer(peers.keep_open, buffer.share())
    buffer.fill(3)
    assert peer(peers.read_kept).tolist() == [3] * 5


def read_kept_and_drop_first():
    del peers.kept[0]
    gb.synchronize()
    return [buffer[0].item() for buffer in peers.kept]


def test_small_neighbours_are_opened_and_closed_apart(peer):
    """A driver packs them into one page, which it maps as a whole."""
    for value in range(4):
        peer(peers.keep_open, gb.full(8, value, shareable=True).share())
    assert peer(read_kept_and_drop_first) == [1, 2, 3]


def addresses_of(*handles):
    buffers = [handle.open() for handle in handles]
    return [buffer.ptr - buffers[0].ptr for buffer in buffers]


def test_an_allocation_has_one_address_in_each_process(peer):
    buffer = gb.zeros(100, "u1", shareable=True)
    handle = buffer.share()
    assert peer(addresses_of, handle, handle, buffer.share(), buffer[40:].share()) == [0, 0, 0, 40]
    assert handle.open().ptr == buffer.ptr


def write_one_and_read_the_other(first, second):
    writer, reader = first.open(), second.open()
    writer.fill(9, stream=gb.Stream())
    del writer
    return reader.to_numpy(stream=gb.Stream())


def test_work_on_one_opening_is_known_to_another(peer):
    buffer = gb.zeros(4, shareable=True)
    seen = peer(write_one_and_read_the_other, buffer[1:].share(), buffer[:3].share())
    assert seen.tolist() == [0, 9, 9]


def share_the_tail(handle):
    return handle.open()[2:].share()


def test_what_was_opened_can_be_shared_again(peer):
    buffer = gb.from_numpy(np.arange(6), shareable=True, align=4096, align_offset=8)
    tail = peer(share_the_tail, buffer[1:].share()).open()
    assert tail.ptr == buffer[3:].ptr
    assert tail.to_numpy().tolist() == [3, 4, 5]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_handle_opens_the_same_memory(duplicate):
    buffer = gb.zeros(3, shareable=True)
    assert duplicate(buffer.share()).open().ptr == buffer.ptr


def test_an_opened_buffer_pickles_by_value():
    buffer = gb.full(3, 5, shareable=True)
    clone = pickle.loads(pickle.dumps(buffer.share().open()))
    buffer.fill(0)
    assert clone.to_numpy().tolist() == [5] * 3


def test_a_pickled_buffer_is_still_shareable():
    clone = pickle.loads(pickle.dumps(gb.full(3, 5, shareable=True)))
    assert peers.read(clone.share()).tolist() == [5] * 3


def test_threads_share_and_open_at_once(peer):
    def pass_around(buffer):
        return pickle.loads(pickle.dumps(buffer.share())).open()[0].item()

    buffers = [gb.full(4, value, shareable=True) for value in range(25)]
    buffers += [peer(peers.share_new, np.full(4, value)).open() for value in range(25, 50)]
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(pass_around, [buffer for buffer in buffers for _ in range(4)]))
    assert seen == np.arange(50).repeat(4).tolist()


def test_a_pool_fills_the_rows_of_one_buffer():
    rows = gb.zeros((6, 100), "i4", shareable=True, pitched=True)
    with SPAWN.Pool(2) as pool:
        tasks = [(row.share(), number) for number, row in enumerate(rows)]
        pool.starmap_async(peers.fill, tasks).get(TIME_LIMIT_SECONDS)
    assert_identical(rows, np.arange(6, dtype="i4").repeat(100).reshape(6, 100))


def device_and_values(handle):
    buffer = handle.open()
    return buffer.device, buffer.to_numpy().tolist()


@pytest.mark.backends("fake")
def test_the_gpu_is_found_whatever_its_number():
    first, second = (gb.full(1, gpu, device=gpu, shareable=True).share() for gpu in (0, 1))
    with Peer(CUDA_VISIBLE_DEVICES="1") as peer:
        assert peer(device_and_values, second) == ("cuda:0", [1])
        with pytest.raises(gb.DeviceError, match=r"cannot see.*CUDA_VISIBLE_DEVICES"):
            peer(device_and_values, first)


@pytest.mark.backends("fake")
def test_an_opened_buffer_is_copied_to_another_gpu(peer):
    values = random_array((30, 40), "f4")
    opened = peer(peers.share_new, values).open()
    assert_identical(opened.T.copy(device=1), values.T)


@pytest.mark.backends("fake", "gpu")
def test_a_process_without_a_gpu_opens_only_cpu_memory():
    with Peer(CUDA_VISIBLE_DEVICES="") as peer:
        on_cpu = gb.full(1, 4, device="cpu", shareable=True)
        assert peer(device_and_values, on_cpu.share()) == ("cpu", [4])
        with pytest.raises(gb.DeviceError, match="cannot see"):
            peer(peers.read, gb.zeros(1, shareable=True).share())
