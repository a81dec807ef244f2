"""The programs of docs/examples, against NumPy."""

import importlib.util
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from example_programs import EXAMPLES, load_example
from support import assert_identical, random_array

import gpubuf as gb


def test_every_example_is_named_by_a_test():
    """Those that need CuPy, MPI or a compiler are run beside the other tests that do."""
    tests = "".join(path.read_text("utf-8") for path in Path(__file__).parent.rglob("test_*.py"))
    names = [path.name for path in EXAMPLES.iterdir() if path.name != "__pycache__"]
    assert [name for name in names if f'"{name}"' not in tests] == []


def printed_numbers(name):
    """Runs an example with its defaults, and returns the numbers after each line's colon."""
    command = [sys.executable, EXAMPLES / name]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=180)
    return np.array([line.split(":")[1].split() for line in output.stdout.splitlines()], float)


def assert_all_identical(buffers, expected):
    for buffer, array in zip(buffers, expected, strict=True):
        assert buffer.kind == "device"
        assert_identical(buffer, array)


@pytest.fixture(scope="module")
def loader():
    return load_example("data_loader.py")


@pytest.fixture(scope="module")
def pipeline():
    return load_example("video_pipeline.py")


@pytest.mark.parametrize("count", [0, 3, 8, 32, 37])
def test_the_loader_yields_a_mapped_file_in_planar_batches(loader, tmp_path, count):
    images = random_array((count, 30, 50, 3), "u1")
    np.save(tmp_path / "images.npy", images)
    batches = list(loader.batches(np.load(tmp_path / "images.npy", mmap_mode="r"), 8))
    planar = images.transpose(0, 3, 1, 2).astype("f4")
    assert_all_identical(batches, [planar[first : first + 8] for first in range(0, count, 8)])


def test_the_loader_stays_one_batch_ahead(loader, monkeypatch):
    started, copy_async = [], gb.copy_async
    monkeypatch.setattr(gb, "copy_async", lambda *pair: started.append(pair) or copy_async(*pair))
    batches = loader.batches(random_array((4, 2, 2, 3), "u1"), 1)
    assert [len(started) for _ in batches] == [2, 3, 4, 4]


@pytest.mark.backends("cpu", "gpu")  # PyTorch cannot run on the stand-in driver.
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_the_loader_script_feeds_pytorch(loader, tmp_path):
    images = np.load(loader.save_noise(tmp_path / "noise.npy"))
    (means,) = printed_numbers("data_loader.py")
    np.testing.assert_allclose(means, images.mean(axis=(0, 1, 2)), rtol=0, atol=1e-6)


def converted(data, video, crop):
    rows = np.frombuffer(data, "u1").reshape(-1, video.height, video.pitch)
    frames = rows[..., : video.width * 3].reshape(-1, video.height, video.width, 3)
    return frames[:, *crop, ::-1].transpose(0, 3, 1, 2).astype("f2")


@pytest.mark.parametrize("count", [0, 2, 3, 10])
@pytest.mark.parametrize(
    ("geometry", "crop"),
    [((270, 480, 1536), np.s_[7:-8, 101:-50]), ((9, 11, 35), np.s_[:, :])],
    ids=["cropped", "odd pitch"],
)
def test_the_pipeline_converts_every_whole_frame(pipeline, geometry, crop, count):
    video = pipeline.Format(*geometry)
    data = pipeline.noise(video, count)
    frames = list(pipeline.frames(io.BytesIO(data + b"part of a frame"), video, crop))
    assert_all_identical(frames, converted(data, video, crop))


def test_the_pipeline_keeps_three_frames_in_flight(pipeline):
    video = pipeline.Format(height=4, width=4, pitch=16)
    source = io.BytesIO(pipeline.noise(video, 5))
    frames = pipeline.frames(source, video, np.s_[:, :])
    assert [source.tell() // (video.height * video.pitch) for _ in frames] == [3, 4, 5, 5, 5]


def test_the_pipeline_script_prints_each_mean_colour(pipeline):
    frames = converted(pipeline.noise(pipeline.DEMO), pipeline.DEMO, pipeline.DEMO_CROP)
    expected = frames.mean(axis=(2, 3), dtype="f8")
    np.testing.assert_allclose(printed_numbers("video_pipeline.py"), expected, rtol=0, atol=1e-6)
