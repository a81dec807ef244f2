"""Decodes and encodes images with Pillow, and refuses those that it would misread."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

try:
    from PIL import Image, ImageOps, UnidentifiedImageError
    from PIL.ExifTags import Base as Tag
    from PIL.TiffImagePlugin import TiffImageFile
except ImportError as _error:
    raise ImportError("images need Pillow: pip install 'gpubuf[images]'", name="PIL") from _error

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from numpy.typing import NDArray
    from PIL.ImageFile import ImageFile

_TIFF_SAMPLE_KINDS = {1: "u", 2: "i", 3: "f"}
_TIFF_WHITE_IS_ZERO = 0
_TIFF_SEPARATE_PLANES = 2
_BIG_ENDIAN_RAW_MODES = ("I;16BS", "I;32BS", "F;32BF")


def decode(file: BinaryIO, format_names: Iterable[str]) -> NDArray[Any]:
    """The upright pixels as grey or RGB, with alpha if the image has transparency."""
    formats = list(format_names)
    try:
        Image.open(file, formats=formats).verify()  # Decoding skips the checksums of PNG pixels.
        return _pixels_of(Image.open(file, formats=formats))
    except UnidentifiedImageError as error:
        raise ValueError(
            f"it is truncated, or no kind of {', '.join(formats)} image that Pillow reads"
        ) from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"{error} PIL.Image.MAX_IMAGE_PIXELS sets the limit.") from error
    except (_Unsupported, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise errors of many types.
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"it is truncated or damaged: {error}") from error


def encode(
    file: BinaryIO, pixels: NDArray[Any], format_name: str, options: Mapping[str, object]
) -> None:
    Image.fromarray(pixels).save(file, format_name, **options)


class _Unsupported(ValueError):
    """The image is sound, but cannot be loaded faithfully."""


def _pixels_of(image: ImageFile) -> NDArray[Any]:
    # The further frames of a camera's JPEG are previews and depth maps.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise _Unsupported("it has several frames: read them with Pillow, and use stack")
    dtype = _sample_dtype(image)
    if dtype.itemsize > 1 and Image.getmodebands(image.mode) > 1:
        raise _Unsupported("it has 16-bit colour or alpha, of which Pillow keeps only 8 bits")
    ImageOps.exif_transpose(image, in_place=True)
    mode = image.mode if dtype.itemsize > 1 else _plain_mode(image)
    pixels = np.asarray(image if mode == image.mode else image.convert(mode))
    return pixels.astype(dtype, copy=False)  # Pillow widens some integers, or changes their sign.


def _plain_mode(image: ImageFile) -> str:
    colours = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return f"{colours}A" if image.has_transparency_data else colours


def _sample_dtype(image: ImageFile) -> np.dtype[Any]:
    """The type that holds the file's samples, which the image's mode does not always tell."""
    if isinstance(image, TiffImageFile):
        return _tiff_sample_dtype(image)
    if image.mode == "F":
        return np.dtype(np.float32)
    match image.format, image.mode, image.tile and image.tile[0].args:
        case (_, "I" | "I;16", _) | ("PNG", _, "LA;16B" | "RGB;16B" | "RGBA;16B"):
            return np.dtype(np.uint16)
        case ("PPM", _, (_, int(maximum))) if maximum > 255:
            return np.dtype(np.uint16)
    return np.dtype(np.uint8)


def _tiff_sample_dtype(image: TiffImageFile) -> np.dtype[Any]:
    tags, tile = image.tag_v2, image.tile[0]
    bits = max(tags.get(Tag.BitsPerSample, [1]))
    if bits > 8 and tags.get(Tag.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        raise _Unsupported(f"it has {bits}-bit grey with 0 for white, which Pillow would invert")
    if image.mode == "LA" and tags.get(Tag.PlanarConfiguration) == _TIFF_SEPARATE_PLANES:
        raise _Unsupported("it has grey and alpha in separate planes, which Pillow may misread")
    # libtiff gives native byte order, which Pillow 12 swaps again for these types.
    if tile.codec_name == "libtiff" and tile.args and tile.args[0] in _BIG_ENDIAN_RAW_MODES:
        raise _Unsupported("it is compressed and big-endian, which needs a newer Pillow")
    kind = _TIFF_SAMPLE_KINDS[tags.get(Tag.SampleFormat, [1])[0]]
    return np.dtype(f"{kind}{math.ceil(bits / 8)}")
