"""The planner alone: its sources compiled with shim.c, and no backend, driver or device."""

import ctypes
import enum
import functools
import os
import shlex
import subprocess
import tempfile
from ctypes import POINTER, Structure, byref, c_bool, c_char_p, c_int, c_int64, c_uint8
from pathlib import Path

import numpy as np

from planner.arrays import addresses

HERE = Path(__file__).resolve().parent
PRODUCT_SOURCES = HERE.parents[1] / "csrc"
PURE_MODULES = (
    "layout",
    "loop",
    "tiling",
    "overlap",
    "dma",
    "plan",
    "launch",
    "launch_tiles",
    "walk",
)
# With -z defs, a planner that reached for anything else would not link.
FLAGS = ("-std=c23", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-z,defs")

DST, SRC = 0, 1
LOOP_AXES = 65
PINNED_STAGING = 3 << 44
DEVICE_STAGING = 4 << 44

Place = enum.IntEnum("Place", ["PAGEABLE", "PINNED", "GPU", "OTHER_GPU"], start=0)


@functools.cache
def library():
    sources = [HERE / "shim.c", PRODUCT_SOURCES / "common/status.c"]
    sources += [PRODUCT_SOURCES / f"core/{name}.c" for name in PURE_MODULES]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "planner.so")
        command = [*compiler, *FLAGS, "-I", PRODUCT_SOURCES, *sources, "-lm", "-o", output]
        subprocess.run(command, check=True)
        loaded = ctypes.CDLL(str(output))
    assert c_int64.in_dll(loaded, "shim_loop_bytes").value == ctypes.sizeof(Loop)
    loaded.shim_number_name.restype = c_char_p
    loaded.gb_sides_overlap.restype = c_bool
    loaded.gb_sides_overlap_within.restype = c_bool
    loaded.gb_dst_overlaps_itself.restype = c_bool
    loaded.gb_is_plain_device_copy.restype = c_bool
    return loaded


def constant(name):
    return c_int64.in_dll(library(), f"shim_{name}").value


@functools.cache
def number_names():
    """NumPy's name for each gb_number."""
    names = map(library().shim_number_name, range(constant("number_count")))
    return [name.decode().removeprefix("GB_").lower() for name in names]


class Type(Structure):
    _fields_ = (("number", c_uint8), ("swapped", c_bool))

    @property
    def dtype(self):
        return np.dtype(number_names()[self.number]).newbyteorder("S" if self.swapped else "=")


class Layout(Structure):
    _fields_ = (
        ("ndim", c_int),
        ("itemsize", c_int64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Operand(Structure):
    _fields_ = (("address", c_int64), ("layout", Layout), ("type", Type))

    def __init__(self, array, converts):
        dtype = array.dtype if converts else np.dtype(np.uint8)
        ndim = len(array.shape)
        axes = c_int64 * ndim
        layout = Layout(ndim, array.dtype.itemsize, axes(*array.shape), axes(*array.strides))
        number = number_names().index(dtype.name)
        super().__init__(array.address, layout, Type(number, not dtype.isnative))


class Axis(Structure):
    _fields_ = (("extent", c_int64), ("stride", c_int64 * 2))


class Launch(Structure):
    _fields_ = (
        ("kernel", c_char_p),
        ("word", c_int64),
        ("units", c_int64),
        ("unrolled", c_int64),
        ("aligned", c_bool),
    )


class Traffic(Structure):
    _fields_ = (("rows", c_int64), ("bytes", c_int64))


class Loop(Structure):
    _fields_ = (
        ("address", c_int64 * 2),
        ("type", Type * 2),
        ("ndim", c_int),
        ("axes", Axis * LOOP_AXES),
    )

    @classmethod
    def create(cls, dst, src):
        loop = cls()
        operands = [Operand(array, dst.dtype != src.dtype) for array in (dst, src)]
        assert library().gb_loop_create(*map(byref, operands), byref(loop)) == 0
        return loop

    @property
    def shape(self):
        return [axis.extent for axis in self.axes[: self.ndim]]

    def strides(self, side):
        return [axis.stride[side] for axis in self.axes[: self.ndim]]

    def addresses(self, side):
        """In the order in which the loop visits them."""
        return addresses(self.address[side], self.shape[::-1], self.strides(side)[::-1])

    def end(self, side):
        """One past the highest byte that a side touches."""
        axes = zip(self.shape, self.strides(side), strict=True)
        reach = sum((extent - 1) * max(stride, 0) for extent, stride in axes)
        return self.address[side] + reach + self.type[side].dtype.itemsize

    def sides_overlap(self):
        return library().gb_sides_overlap(byref(self), DST, byref(self), SRC)

    def search_overlap(self, steps):
        """The answer within so many steps, and how many are left."""
        left = c_int64(steps)
        overlap = library().gb_sides_overlap_within(byref(self), DST, byref(self), SRC, byref(left))
        return overlap, left.value

    def dst_overlaps_itself(self):
        return library().gb_dst_overlaps_itself(byref(self))

    def is_plain_device_copy(self):
        return library().gb_is_plain_device_copy(byref(self))

    def first_launch(self, route="device"):
        launch = Launch()
        library().shim_first_launch(byref(self), route.encode(), byref(launch))
        return launch

    def traffic(self):
        """What the copy engine would be given."""
        traffic = Traffic()
        assert library().shim_enqueue(byref(self), byref(traffic)) == 0
        return traffic


class Plan(Structure):
    _fields_ = (
        ("route_name", c_char_p),
        ("wire", Type),
        ("packs", c_bool),
        ("reorders", c_bool),
        ("bytes", c_int64),
        ("chunk_bytes", c_int64),
        ("chunks", c_int64),
    )

    def __init__(self, dst, src, dst_place, src_place, *, threads=16):
        super().__init__()
        self.loop = Loop.create(dst, src)
        self._plan = ctypes.create_string_buffer(constant("plan_bytes"))
        places = dst_place, src_place
        library().shim_plan(byref(self.loop), *places, threads, self._plan, byref(self))
        self.route = self.route_name.decode()

    def legs(self, index):
        """The loops that move one chunk, by who runs them, in the order in which they run."""
        chunk = (c_int64 * 3)(index, PINNED_STAGING, DEVICE_STAGING)
        host, transfer, kernel = Loop(), Loop(), Loop()
        library().gb_plan_host_leg(self._plan, chunk, byref(host))
        library().gb_plan_gpu_legs(self._plan, chunk, byref(transfer), byref(kernel))
        legs = [("host", host)] * self.packs + [("transfer", transfer)]
        legs += [("kernel", kernel)] * self.reorders
        return dict(legs if self.route == "upload" else reversed(legs))
