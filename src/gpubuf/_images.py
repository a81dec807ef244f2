"""The image formats, and how pixels map to and from a Buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from gpubuf._core import Buffer, from_numpy

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpubuf._core import _Placement

_CHANNELS = {1: "grey", 2: "grey and alpha", 3: "RGB", 4: "RGBA"}
_BILEVEL, _GREY_16, _GREY_FLOAT = "1-bit grey", "16-bit grey", "float grey"
_GREY, _GREY_ALPHA, _RGB, _RGBA = (f"8-bit {channels}" for channels in _CHANNELS.values())


class ImageFormat:
    """One of Pillow's formats, the sorts of pixel that it stores, and Pillow's options for it.

    Given any other sort, Pillow may drop bits or a channel without a word.
    """

    def __init__(
        self, name: str, *sorts: str, longest_side: int = 2**31 - 1, **options: object
    ) -> None:
        self.name = name
        self._sorts = sorts
        self._longest_side = longest_side
        self._options = options

    def read(self, file: BinaryIO, placement: _Placement) -> Buffer:
        from gpubuf._pillow import decode

        # Many an image has another format's suffix, so its contents decide.
        pixels = decode(file, dict.fromkeys(known.name for known in FORMATS.values()))
        if placement.get("pitch_axis") is None and placement.get("order") != "F":
            placement = {**placement, "pitch_axis": 0}  # The default would pad each colour pixel.
        return from_numpy(pixels, None, **placement)

    def write(self, file: BinaryIO, buffer: Buffer) -> None:
        from gpubuf._pillow import encode

        encode(file, self._pixels_of(buffer), self.name, self._options)

    def _pixels_of(self, buffer: Buffer) -> NDArray[Any]:
        channels = buffer.shape[2] if buffer.ndim == 3 else 1
        if buffer.ndim not in (2, 3) or channels not in _CHANNELS or buffer.size == 0:
            raise ValueError(
                f"an image has the shape (H, W) or (H, W, 1 to 4) and is not empty, "
                f"but this is {buffer.shape}"
            )
        if max(buffer.shape) > self._longest_side:
            raise ValueError(f"its format cannot hold a side of over {self._longest_side:,} pixels")
        depth, dtype = self._storage_for(buffer.dtype)
        sort = f"{depth} {_CHANNELS[channels]}"
        if sort not in self._sorts:
            raise ValueError(f"its format cannot hold {sort}, only: {', '.join(self._sorts)}")
        if buffer.ndim == 3 and channels == 1:
            buffer = buffer[..., 0]
        if _is_float(buffer.dtype) and depth == "8-bit":
            return _scaled_to_bytes(buffer)
        return buffer.to_numpy(dtype=dtype)

    def _storage_for(self, dtype: np.dtype[Any]) -> tuple[str, type[np.generic]]:
        if _is_float(dtype):
            return ("float", np.float32) if _GREY_FLOAT in self._sorts else ("8-bit", np.uint8)
        depths = {np.bool: "1-bit", np.uint8: "8-bit", np.uint16: "16-bit"}
        if dtype.type not in depths:
            raise TypeError(f"an image is saved from bool, uint8, uint16 or floats, not {dtype}")
        return depths[dtype.type], dtype.type


def _is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # The kind of most floats of ml_dtypes is that of raw bytes.


def _scaled_to_bytes(buffer: Buffer) -> NDArray[np.uint8]:
    values = buffer.to_numpy(dtype=np.float64 if buffer.itemsize > 4 else np.float32)
    low, high = values.min(), values.max()
    slack = 0.49 / 255  # What rounding errors have pushed just outside still rounds to 0 or 255.
    if not -slack <= low <= high <= 1 + slack:
        raise ValueError(f"floats must lie in [0, 1], but these range from {low:g} to {high:g}")
    values *= 255
    return values.round(out=values).astype(np.uint8)


_ALL_INTEGERS = (_BILEVEL, _GREY, _GREY_16, _GREY_ALPHA, _RGB, _RGBA)
_JPEG = ImageFormat("JPEG", _BILEVEL, _GREY, _RGB, longest_side=65_500, quality=95)
_TIFF = ImageFormat("TIFF", *_ALL_INTEGERS)
FORMATS = {
    ".png": ImageFormat("PNG", *_ALL_INTEGERS),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".bmp": ImageFormat("BMP", _BILEVEL, _GREY, _RGB),
    ".gif": ImageFormat("GIF", _BILEVEL, _GREY, _RGB, longest_side=65_535, optimize=False),
    ".webp": ImageFormat(
        "WEBP", _BILEVEL, _GREY, _RGB, _RGBA, longest_side=16_383, lossless=True, exact=True
    ),
    ".pbm": ImageFormat("PPM", _BILEVEL),
    ".pgm": ImageFormat("PPM", _GREY, _GREY_16),
    ".ppm": ImageFormat("PPM", _RGB),
    ".pnm": ImageFormat("PPM", _BILEVEL, _GREY, _GREY_16, _RGB),
    ".pfm": ImageFormat("PPM", _GREY_FLOAT),
}
