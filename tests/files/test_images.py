"""Images, against the arrays that they were made from."""

import handmade_images as handmade
import numpy as np
import pytest
from support import BFLOAT16, assert_identical, put, random_array

import gpubuf as gb

Image = pytest.importorskip("PIL.Image")

SIZE = (13, 17)
GREY, GREY_ALPHA, RGB, RGBA = SIZE, (*SIZE, 2), (*SIZE, 3), (*SIZE, 4)
ORIENTATION_TAG = 274
LOSSLESS = [
    *((name, shape, "u1") for name in ("a.png", "a.TIF") for shape in (GREY_ALPHA, RGBA)),
    *((name, RGB, "u1") for name in ("a.PNG", "a.tiff", "a.bmp", "a.webp", "a.ppm", "a.gif")),
    *((name, GREY, "u1") for name in ("a.png", "a.tif", "a.Bmp", "a.pgm", "a.pnm", "a.gif")),
    *((name, GREY, "u2") for name in ("a.png", "a.tif", "a.pgm")),
    ("a.webp", RGBA, "u1"),
    ("a.pfm", GREY, "f4"),
]


@pytest.fixture
def load(tmp_path):
    """Loads bytes, or an Image that Pillow saves with these options."""

    def load_as(name, contents, **options):
        if isinstance(contents, bytes):
            (tmp_path / name).write_bytes(contents)
        else:
            contents.save(tmp_path / name, **options)
        return gb.load(tmp_path / name)

    return load_as


@pytest.fixture
def save(tmp_path):
    """Saves an array from the device, and gives what Pillow reads."""

    def save_as(name, values):
        gb.save(tmp_path / name, put(values, "device"))
        with Image.open(tmp_path / name) as image:
            return np.asarray(image.convert("RGB") if image.mode == "P" else image)

    return save_as


@pytest.mark.parametrize(("name", "shape", "dtype"), LOSSLESS, ids=str)
def test_lossless_formats_keep_every_bit(save, tmp_path, name, shape, dtype):
    pixels = random_array(shape, dtype)
    assert np.array_equal(save(name, pixels), pixels)
    assert_identical(gb.load(tmp_path / name), pixels)


@pytest.mark.parametrize("name", ["a.jpg", "a.JPEG"])
def test_jpeg(save, tmp_path, name):
    pixels = (np.indices(RGB).T @ [3, 2, 60]).T.astype("u1")
    decoded = save(name, pixels)
    assert np.abs(decoded.astype(int) - pixels).max() <= 4
    assert_identical(gb.load(tmp_path / name), decoded)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.pbm"])
def test_bools_are_saved_as_bits_and_load_as_black_and_white(save, tmp_path, name):
    mask = random_array(GREY, bool)
    assert np.array_equal(save(name, mask), mask)
    assert_identical(gb.load(tmp_path / name), mask * np.uint8(255))


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif"])
def test_a_palette_is_looked_up(load, name):
    indices, colours = random_array(GREY, "u1"), random_array((256, 3), "u1")
    image = Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    assert_identical(load(name, image), colours[indices])


def test_a_palette_with_transparency_gives_rgba(load):
    indices, colours = random_array(GREY, "u1"), random_array((256, 4), "u1")
    image = Image.fromarray(indices)
    image.putpalette(colours[:, :3].tobytes())
    assert_identical(load("a.png", image, transparency=colours[:, 3].tobytes()), colours[indices])
    colours[:, 3] = 255
    colours[indices[0, 0], 3] = 0
    assert_identical(load("a.gif", image, transparency=int(indices[0, 0])), colours[indices])


def test_a_transparent_colour_gives_alpha(load):
    grey = Image.fromarray(np.uint8([[7, 8]]))
    assert_identical(load("a.png", grey, transparency=7), np.uint8([[[7, 0], [8, 255]]]))
    rgb = load("a.png", grey.convert("RGB"), transparency=(8, 8, 8))
    assert_identical(rgb, np.uint8([[[7, 7, 7, 255], [8, 8, 8, 0]]]))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_gives_rgb(load, name):
    loaded = load(name, Image.new("CMYK", (8, 8), (0, 255, 55, 0))).to_numpy()
    assert loaded.shape == (8, 8, 3)
    assert np.abs(loaded - np.array([255, 0, 200])).max() <= 2


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["i1", "<u2", ">u2", "<i2", ">i2", "<u4", "<i4", "<f4", ">f4"])
def test_a_grey_tiff_keeps_its_type(load, dtype, compressed):
    pixels = random_array(GREY, dtype)
    contents = handmade.tiff(pixels, compressed=compressed)
    if compressed and dtype in (">i2", ">f4") and Image.__version__.startswith("12."):
        with pytest.raises(ValueError, match="newer Pillow"):
            load("a.tif", contents)
    else:
        assert_identical(load("a.tif", contents), pixels.astype(dtype.lstrip("<>")))


def test_a_netpbm_maximum_is_scaled_to_the_full_range(load):
    contents = handmade.netpbm(np.uint16([[0, 341, 1023]]), 1023)
    assert_identical(load("a.pgm", contents), np.uint16([[0, 21845, 65535]]))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(2, np.fliplr), (5, np.transpose), (6, lambda array: np.rot90(array, -1)), (8, np.rot90)],
)
def test_the_exif_orientation_is_applied(load, name, orientation, upright):
    image, exif = Image.fromarray(random_array(GREY, "u1")), Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    stored = load(name, image).to_numpy()
    assert_identical(load(name, image, exif=exif), upright(stored))


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.tif", "a.webp"])
def test_several_frames_are_refused(load, name):
    first, second = (Image.fromarray(random_array(RGB, "u1")) for _ in range(2))
    with pytest.raises(ValueError, match=rf"{name}.*several frames"):
        load(name, first, save_all=True, append_images=[second])


def test_the_preview_in_a_camera_jpeg_is_skipped(load):
    photo, preview = Image.new("L", (16, 8), 200), Image.new("L", (4, 2))
    loaded = load("a.jpg", photo, format="MPO", save_all=True, append_images=[preview])
    assert_identical(loaded, np.full((8, 16), 200, "u1"))


def test_the_contents_decide_the_format(load):
    pixels = random_array(RGB, "u1")
    assert_identical(load("a.jpg", handmade.png(pixels)), pixels)


BAD_FILES = {
    "rgb16.png": (handmade.png(np.ones(RGB, "u2")), "16-bit colour"),
    "rgba16.png": (handmade.png(np.ones(RGBA, "u2")), "16-bit colour"),
    "alpha16.png": (handmade.png(np.ones(GREY_ALPHA, "u2")), "16-bit colour or alpha"),
    "rgb16.tif": (handmade.tiff(np.ones(RGB, "u2")), "16-bit colour"),
    "rgb16.ppm": (handmade.netpbm(np.ones(RGB, "u2"), 65535), "16-bit colour"),
    "negative.tif": (handmade.tiff(np.ones(GREY, "u2"), white_is_zero=True), "0 for white"),
    "double.tif": (handmade.tiff(np.ones(GREY, "f8")), "no kind of .*TIFF.* that Pillow reads"),
    "page.png": (b"<html>Not found</html>", "no kind of PNG"),
    "huge.png": (handmade.png(np.ones(GREY, "u1"), claimed_size=(10**6, 10**6)), "MAX_IMAGE_PIX"),
    "flipped.png": (handmade.png(np.uint8([[*b"pixels"]])).replace(b"pix", b"pax"), "checksum"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_what_would_be_misread_is_named_with_its_cause(load, name):
    contents, cause = BAD_FILES[name]
    with pytest.raises(ValueError, match=rf"{name}.*{cause}"):
        load(name, contents)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.bmp", "a.gif", "a.webp", "a.ppm"])
def test_truncation_is_named(save, load, tmp_path, name):
    save(name, random_array(RGB, "u1"))
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole) - 8, 23):
        with pytest.raises(ValueError, match=rf"{name}.*truncated"):
            load(name, whole[:length])


@pytest.mark.parametrize(
    ("shape", "placement", "strides"),
    [
        (RGB, {}, (51, 3, 1)),
        (RGB, {"pitched": True}, (512, 3, 1)),
        (RGB, {"pitch": 60}, (60, 3, 1)),
        (GREY, {"pitched": True, "align": 32}, (32, 1)),
        (RGB, {"pitched": True, "order": "F"}, (1, 512, 17 * 512)),
    ],
    ids=str,
)
def test_rows_are_padded_and_pixels_never(tmp_path, kind, shape, placement, strides):
    pixels = random_array(shape, "u1")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    loaded = gb.load(tmp_path / "a.png", kind=kind, **placement)
    assert (loaded.kind, loaded.strides) == (kind, strides)
    assert_identical(loaded, pixels)


@pytest.mark.parametrize("dtype", ["f2", BFLOAT16, "f4", ">f4", "f8"], ids=str)
def test_floats_are_scaled_and_rounded(save, dtype):
    values = np.array([[-1e-6, 0, 0.003, 0.25, 0.75, 1, 1 + 1e-6]]).astype(dtype)
    assert_identical(save("a.png", values), np.uint8([[0, 0, 1, 64, 191, 255, 255]]))


def test_a_reversed_view_of_one_swapped_channel_is_saved_as_grey(tmp_path):
    pixels = random_array(RGB, ">u2")
    gb.save(tmp_path / "a.png", pixels[::-1, :, 1:2])
    assert_identical(gb.load(tmp_path / "a.png"), pixels[::-1, :, 1].astype("u2"))


@pytest.mark.parametrize(
    ("name", "values", "error", "cause"),
    [
        ("a.png", np.array([[0, 255.0]]), ValueError, r"\[0, 1\].* from 0 to 255"),
        ("a.png", np.array([[-0.1, 1]]), ValueError, "from -0.1 to 1"),
        ("a.png", np.array([[0, np.nan]]), ValueError, "nan"),
        ("a.png", np.ones(GREY, "i8"), TypeError, "not int64"),
        ("a.png", np.ones((3, *SIZE), "u1"), ValueError, r"\(3, 13, 17\)"),
        ("a.png", np.ones(5, "u1"), ValueError, r"\(5,\)"),
        ("a.png", np.ones((0, 5), "u1"), ValueError, "not empty"),
        ("a.png", np.ones(RGB, "u2"), ValueError, "cannot hold 16-bit RGB"),
        ("a.jpg", np.ones(RGBA, "u1"), ValueError, "cannot hold 8-bit RGBA"),
        ("a.webp", np.ones(GREY, "u2"), ValueError, "cannot hold 16-bit grey"),
        ("a.pgm", np.ones(RGB, "u1"), ValueError, "cannot hold 8-bit RGB"),
        ("a.jpg", np.ones((1, 70_000), "u1"), ValueError, "side of over 65,500"),
        ("a.gif", np.ones((70_000, 1), "u1"), ValueError, "side of over 65,535"),
    ],
)
def test_what_a_format_cannot_hold_leaves_the_old_file(tmp_path, name, values, error, cause):
    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(error, match=rf"{name}.*{cause}"):
        gb.save(path, values)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
