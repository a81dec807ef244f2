"""GPU buffers with pitch metadata, and one copy for any two arrays at the speed of the hardware."""

from gpubuf._core import (
    Allocation,
    Buffer,
    DeviceError,
    DeviceInfo,
    Event,
    Future,
    MemoryStats,
    OutOfMemoryError,
    PitchedPtr,
    Stream,
    Texture,
    allocations,
    configure,
    copy,
    copy_async,
    copy_many,
    devices,
    empty,
    empty_like,
    explain,
    find,
    from_dlpack,
    from_numpy,
    from_pointer,
    full,
    memory_stats,
    pin,
    set_device,
    stack,
    synchronize,
    trim,
    wrap,
    zeros,
)
from gpubuf._field import Field
from gpubuf._files import load, save
from gpubuf._kernels import get_include, grid_for, lock_table
from gpubuf._mirror import Mirror
from gpubuf._report import report
from gpubuf._sharing import SharedHandle
from gpubuf._vector import Vector

__all__ = [
    "Allocation",
    "Buffer",
    "DeviceError",
    "DeviceInfo",
    "Event",
    "Field",
    "Future",
    "MemoryStats",
    "Mirror",
    "OutOfMemoryError",
    "PitchedPtr",
    "SharedHandle",
    "Stream",
    "Texture",
    "Vector",
    "allocations",
    "configure",
    "copy",
    "copy_async",
    "copy_many",
    "devices",
    "empty",
    "empty_like",
    "explain",
    "find",
    "from_dlpack",
    "from_numpy",
    "from_pointer",
    "full",
    "get_include",
    "grid_for",
    "load",
    "lock_table",
    "memory_stats",
    "pin",
    "report",
    "save",
    "set_device",
    "stack",
    "synchronize",
    "trim",
    "wrap",
    "zeros",
]

# Pickles name these, and have to outlast any move between the private modules.
for _constructor in (Field, Mirror, Vector, from_numpy):
    _constructor.__module__ = __name__
