"""The rows, in tables, in groups. To add a row, add a line."""

from typing import NamedTuple

import numpy as np

from .columns import DESTINATIONS, OVERLAP, SPEEDS, TARGETED, VERSUS_PEERS
from .file_work import Load
from .halo_work import Halo
from .operands import GIB, KIB, MIB, device, host, managed, pinned
from .stream_work import Awaited, Duplex, Exchange, Hidden, IntoEach, PinInPlace, Queued, Started
from .work import Allocate, Batch, Copy, Fill, Find, Pin, Slice, Work


class Row(NamedTuple):
    name: str
    work: Work
    target: float | None = None  # The speed-up wanted over the peers' plain calls.
    # Only the sweep's cases have these.
    conditions: tuple[str, ...] = ()
    interface: str | None = None


class Table(NamedTuple):
    title: str
    rows: list[Row]
    columns: tuple[str, ...] = SPEEDS  # Only tables with these count towards the means.
    caption: str = ""


def to(kind, src, dtype=None):
    """Copy `src` into an existing C-order array."""
    return Copy(src, src.dense(kind, dtype))


def to_new(kind, src):
    return Copy(src, src.dense(kind), allocates=True)


def into(dst, kind):
    """Copy a C-order array into `dst`."""
    return Copy(dst.dense(kind), dst)


def flat(memory, nbytes):
    return memory("f4", nbytes // 4)


def upload(sort, memory, nbytes):
    """A contiguous Copy of that sort, from `memory` to the device."""
    return sort(flat(memory, nbytes), flat(device, nbytes))


def both_ways(memory, nbytes):
    return Duplex(upload(Copy, memory, nbytes), Copy(flat(device, nbytes), flat(memory, nbytes)))


SQUARE = host("f4", 8192, 8192)
FRAME = host("u1", 2160, 3840, 3)
GRID = (514, 514, 258)
INTERIOR = np.s_[1:-1, 1:-1, 1:-1]
BYTE_PLANE = device("u1", 16384, 32768)

# fmt: off
# ruff: noqa: E501
TABLE = [
    Row("upload 1 GiB", to("device", flat(host, GIB)), 6),
    Row("upload 16 MiB", to("device", flat(host, 16 * MIB)), 5.5),
    Row("upload 1 MiB", to("device", flat(host, MIB)), 3.5),
    Row("allocate and upload 4 KiB", to_new("device", flat(host, 4 * KIB)), 2),
    Row("download 1 GiB into an existing array", to("host", flat(device, GIB)), 4.5),
    Row("download 1 GiB into a new array", to_new("host", flat(device, GIB)), 9),
    Row("download 4 KiB into a new array", to_new("host", flat(device, 4 * KIB)), 1.6),
    Row("upload 1 GiB, pinned", to("device", flat(pinned, GIB)), 1),
    Row("download 1 GiB, pinned", to("pinned", flat(device, GIB)), 1),

    Row("upload 8192² float32 less a margin of 100", to("device", SQUARE[100:-100, 100:-100]), 8),
    Row("upload the interior of 514x514x258 float32", to("device", host("f4", *GRID)[INTERIOR]), 10),
    Row("upload every second row and column of 8192² float32", to("device", SQUARE[::2, ::2]), 7),
    Row("upload one channel of a 4K RGB frame", to("device", FRAME[..., 1]), 4),
    Row("upload a 4K frame with its channels reversed", to("device", FRAME[..., ::-1]), 70),
    Row("upload a transposed 8192² float32 into C order", to("device", SQUARE.transpose()), 6),
    Row("upload a 4K HWC uint8 frame into CHW float32", to("device", FRAME.transpose(2, 0, 1), "f4"), 5.5),
    Row("upload 256 MiB of float64 as float32", to("device", host("f8", 32 * MIB), "f4"), 7),
    Row("upload 1,000 arrays of 4 KiB", Batch(1000, upload(Copy, host, 4 * KIB), stacks=True), 15),
    Row("upload 1,000 arrays of 4 KiB into separate buffers", Batch(1000, upload(Copy, host, 4 * KIB), stacks=False)),
    Row("download the interior of 514x514x258 into a new array", to_new("host", device("f4", *GRID)[INTERIOR]), 8.5),

    Row("device: contiguous 1 GiB (ceiling: the driver's copy)", to("device", flat(device, GIB))),
    Row("device: transpose 16384² float32", to("device", device("f4", 16384, 16384).transpose()), 3.3),
    Row("device: transpose 16384x32768 uint8", to("device", BYTE_PLANE.transpose()), 10),
    Row("device: NHWC to NCHW, 64 1080p uint8 frames", to("device", device("u1", 64, 1080, 1920, 3).transpose(0, 3, 1, 2)), 3.5),
    Row("device: interleaved to planar, 128x128x256x19 float64", to("device", device("f8", 128, 128, 256, 19).transpose(3, 0, 1, 2)), 4),
    Row("device: 16384x32768 uint8 less a margin of 3", to("device", BYTE_PLANE[3:-3, 3:-3]), 3.5),
    Row("device: fill the interior of 514³ float32", Fill(device("f4", 514, 514, 514)[INTERIOR]), 2),

    Row("allocate and release, device, warm", Allocate(device("f4", 512, 512)), 7),
    Row("allocate and release, pinned, warm", Allocate(pinned("f4", 512, 512)), 4),
    Row("first allocation of 1 GiB pinned", Pin(flat(pinned, GIB)), 7),
    Row("take a slice", Slice(device("f4", 512, 512), "100:200, ::2"), 10),
]

SIZES = {"64 B": 64, "64 KiB": 64 * KIB, "256 KiB": 256 * KIB, "4 MiB": 4 * MIB, "256 MiB": 256 * MIB}
NARROW_ROWS = {
    "4-byte rows, pitch 512": device("f4", 1 << 18, 128)[:, :1],
    "4-byte rows, stride 8": device("f4", 1 << 22, 2)[:, :1],
    "64-byte rows, pitch 512": device("f4", 1 << 18, 128)[:, :16],
    "1024-byte rows, pitch 1536": device("f4", 1 << 15, 384)[:, :256],
}
SHORT_AXES = (4, 3, 5, 2, 4, 3, 5, 2, 4, 3, 5, 2, 4, 3)
SHUFFLE = (7, 2, 12, 0, 9, 4, 13, 1, 6, 11, 3, 8, 5, 10)

# Shapes that nothing was tuned for, in search of cliffs.
CLIFFS = [
    *(Row(f"upload {name}", to("device", flat(host, n))) for name, n in SIZES.items()),
    *(Row(f"download {name}", to("host", flat(device, n))) for name, n in SIZES.items()),
    Row("upload 10,000,019 bytes from an odd address", to("device", host("u1", 10_000_020)[1:])),
    Row("upload a box of 251x241x239 int16", to("device", host("i2", 257, 251, 241)[3:-3, 5:-5, 1:-1])),
    *(Row(f"upload into {name}", into(dst, "host")) for name, dst in NARROW_ROWS.items()),
    *(Row(f"upload into {name}, pinned", into(dst, "pinned")) for name, dst in NARROW_ROWS.items()),
    Row("download every second row and column of 4099² float32", to("host", device("f4", 4099, 4099)[::2, ::2])),
    Row("download 64-byte rows, pinned", to("pinned", NARROW_ROWS["64-byte rows, pitch 512"])),
    Row("download into one channel of a 4K RGB frame", into(FRAME[..., 1], "device")),
    Row("download a transposed 4099x4093 float32", to("host", device("f4", 4099, 4093).transpose())),
    Row("download 64 MiB of float16 as float32", to("host", device("f2", 32 * MIB), "f4")),
    Row("device: transpose 16381x16411 uint8", to("device", device("u1", 16381, 16411).transpose())),
    Row("device: transpose 8191x16381 uint16", to("device", device("u2", 8191, 16381).transpose())),
    Row("device: NCHW to NHWC, 32 1080p uint8 frames", to("device", device("u1", 32, 3, 1080, 1920).transpose(0, 2, 3, 1))),
    Row("device: reverse the channels of 32 1080p frames", to("device", device("u1", 32, 1080, 1920, 3)[..., ::-1])),
    Row("device: 256 MiB of float32 as float16", to("device", device("f4", 64 * MIB), "f2")),
    Row("device: 64 MiB of uint8 as float32", to("device", device("u1", 64 * MIB), "f4")),
    Row("device: transposed 8191x8209 float32 as float16", to("device", device("f4", 8191, 8209).transpose(), "f2")),
    Row("device: NHWC uint8 to NCHW float32, 32 1080p frames", to("device", device("u1", 32, 1080, 1920, 3).transpose(0, 3, 1, 2), "f4")),
    Row("device: 8192² int16 less a margin of 3 as float32", to("device", device("i2", 8192, 8192)[3:-3, 3:-3], "f4")),
    Row("device: 100 arrays of 1,000,003 bytes", Batch(100, to("device", device("u1", 1_000_003)), stacks=False)),
    Row("device: shuffle 14 short axes", to("device", device("f4", *SHORT_AXES).transpose(*SHUFFLE))),
    Row("device: broadcast a column over 8192² float32", Copy(device("f4", 8192, 1), device("f4", 8192, 8192))),
    Row("upload a row broadcast over 8192² float32", Copy(host("f4", 8192), device("f4", 8192, 8192))),
    Row("upload 64 MiB into managed memory", to("managed", flat(host, 64 * MIB))),
    Row("download 64 MiB from managed memory", to("host", flat(managed, 64 * MIB))),
]

# Against NumPy; these need no GPU.
HOST = [
    *(Row(f"host: copy {name}", to("host", flat(host, n))) for name, n in SIZES.items()),
    Row("host: 4096² float32 less a margin of 100", to("host", host("f4", 4096, 4096)[100:-100, 100:-100])),
    Row("host: every second row and column of 4096² float32", to("host", host("f4", 4096, 4096)[::2, ::2])),
    Row("host: one channel of a 4K RGB frame", to("host", FRAME[..., 1])),
    Row("host: a 4K frame with its channels reversed", to("host", FRAME[..., ::-1])),
    Row("host: transpose 64² float32", to("host", host("f4", 64, 64).transpose())),
    Row("host: transpose 4099x4093 float32", to("host", host("f4", 4099, 4093).transpose())),
    Row("host: a 4K HWC uint8 frame into CHW float32", to("host", FRAME.transpose(2, 0, 1), "f4")),
    Row("host: 64 MiB of float64 as float32", to("host", host("f8", 8 * MIB), "f4")),
    Row("host: 64 MiB of float32 as float16", to("host", host("f4", 16 * MIB), "f2")),
    Row("host: fill 64 MiB of float32", Fill(flat(host, 64 * MIB))),
    Row("host: fill the interior of 258³ float32", Fill(host("f4", 258, 258, 258)[INTERIOR])),
]

BACKGROUND = [
    Row("1 GiB, until the call returns", upload(Started, host, GIB)),
    Row("1 GiB, until it is complete", upload(Awaited, host, GIB)),
    Row("4 KiB, until it is complete", upload(Awaited, host, 4 * KIB)),
    Row("4 KiB pinned, until it is complete", upload(Awaited, pinned, 4 * KIB)),
]

# About twice as long as the upload, where the link moves 50 GB/s and the device 3,000.
KERNEL = {"kernel": to("device", device("f4", 16384, 16384).transpose()), "launches": 16}
BEHIND_A_KERNEL = [
    Row("256 MiB into a new Buffer, with no stream", Hidden(to_new("device", flat(host, 256 * MIB)), **KERNEL)),
    Row("256 MiB into exposed memory, on a side stream", Hidden(to("device", flat(host, 256 * MIB)), **KERNEL)),
]

BOTH_WAYS = [
    Row("256 MiB each way", both_ways(host, 256 * MIB)),
    Row("256 MiB each way, pinned", both_ways(pinned, 256 * MIB)),
]

FOREIGN_SIZES = {"4 KiB": 4 * KIB, "1 MiB": MIB, "16 MiB": 16 * MIB, "1 GiB": GIB}
FOREIGN = [Row(f"copy {name}", upload(IntoEach, host, n)) for name, n in FOREIGN_SIZES.items()]

CALLS = [
    Row("queue a device copy of 4 KiB on a stream", upload(Queued, device, 4 * KIB)),
    Row("wrap a PyTorch tensor", Exchange(device("f4", 512, 512), "PyTorch", exports=False)),
    Row("torch.from_dlpack of a Buffer", Exchange(device("f4", 512, 512), "PyTorch", exports=True)),
    Row("pin 1 GiB in place, and undo it", PinInPlace(flat(pinned, GIB))),
    Row("find an address among 100,000 live allocations", Find(100_000, flat(device, 256))),
]

CUBE = device("f8", 256, 256, 256)
HALOS = [
    Row("256³ float64, 1 rank", Halo(1, CUBE), 3),
    Row("256³ float64, 2 ranks", Halo(2, CUBE), 3),
    Row("256³ float64, 8 ranks", Halo(8, CUBE), 3),
    Row("61x67x71 float32, 4 ranks", Halo(4, device("f4", 61, 67, 71))),
]

FILES = [
    Row("2 GiB", Load(flat(host, 2 * GIB)), 4),
    Row("100 MB in rows of 1,001 int16", Load(host("i2", 49_950, 1001))),
    Row("10 MB", Load(flat(host, 10**7))),
    Row("1 MiB", Load(flat(host, MIB))),
    Row("4 KiB", Load(flat(host, 4 * KIB))),
]

GROUPS = {
    "table": [Table("Copies and allocations", TABLE)],
    "cliffs": [Table("Untuned shapes", CLIFFS)],
    "host": [Table("Host copies, against NumPy", HOST)],
    "streams": [
        Table("Uploads with `copy_async` and no stream", BACKGROUND, DESTINATIONS,
              "The goal is to return within 100 µs. A percentage compares the speed with a Buffer's."),
        Table("An upload behind a running kernel", BEHIND_A_KERNEL, OVERLAP,
              "The kernel is a run of device transposes. Hidden is (kernel + upload - both) / upload."),
        Table("An upload and a download at once", BOTH_WAYS, (*VERSUS_PEERS, "% ceiling"),
              "Rates count both directions. Plain uses two streams, and expert two threads as well."),
        Table("Uploads with `copy` into other libraries' arrays", FOREIGN, DESTINATIONS,
              "A percentage compares the speed with a Buffer's."),
        Table("The cost of a call", CALLS, VERSUS_PEERS,
              "Plain has CuPy in gpubuf's place in an exchange, and the driver's own calls for pinning."),
    ],
    "files": [Table("Loading a cached `.npy` file", FILES, TARGETED)],
    "halo": [
        Table("Ghost exchange in 26 directions", HALOS, TARGETED,
              "Each rank has a field of that shape, on a periodic grid. All ranks share the one GPU."),
    ],
}
# fmt: on
