"""Image files of sorts that Pillow reads but cannot write."""

import struct
import zlib

import numpy as np

PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def png(pixels, *, claimed_size=None):
    """Of uint8 or uint16, with 1 to 4 channels."""

    def chunk(name, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), name, data, zlib.crc32(name + data))

    height, width, channels = np.atleast_3d(pixels).shape
    size, bits = claimed_size or (width, height), 8 * pixels.itemsize
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(pixels.dtype.newbyteorder(">")))
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBB3x", *size, bits, PNG_COLOUR_TYPES[channels]))
        + chunk(b"IDAT", zlib.compress(rows, 0))
        + chunk(b"IEND", b"")
    )


def netpbm(pixels, maximum):
    """Of uint16, grey or RGB."""
    height, width = pixels.shape[:2]
    header = f"P{5 if pixels.ndim == 2 else 6} {width} {height} {maximum}\n"
    return header.encode() + pixels.astype(">u2").tobytes()


def tiff(pixels, *, compressed=False, white_is_zero=False):
    """Of any dtype and in its byte order, grey or RGB."""
    order = ">" if pixels.dtype.byteorder == ">" else "<"
    height, width, channels = np.atleast_3d(pixels).shape
    strip = zlib.compress(pixels.tobytes()) if compressed else pixels.tobytes()
    tags = {
        256: width,
        257: height,
        258: 8 * pixels.itemsize,
        259: 8 if compressed else 1,
        262: 2 if channels == 3 else int(not white_is_zero),
        273: 8,  # where the strip starts
        277: channels,
        279: len(strip),
        339: "uif".index(pixels.dtype.kind) + 1,
    }
    return (
        (b"MM" if order == ">" else b"II")
        + struct.pack(f"{order}HI{len(strip)}sH", 42, 8 + len(strip), strip, len(tags))
        + b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
        + bytes(4)
    )
