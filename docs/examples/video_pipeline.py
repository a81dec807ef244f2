"""Turn padded BGR uint8 frames into cropped RGB CHW float16 on the GPU, with three in flight.

Usage: python video_pipeline.py

The host reads one frame while earlier ones cross the link and are converted. The script runs on a
short video of noise, and prints each frame's mean colour.
"""

import io
import itertools
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import gpubuf as gb

IN_FLIGHT = 3


class Format(NamedTuple):
    height: int
    width: int
    pitch: int  # The bytes in a row, padding included.


class Slot:
    """What one frame needs on its way to the GPU. Each slot has a stream, so slots overlap."""

    def __init__(self, video: Format, crop: tuple[slice, slice]) -> None:
        # Page-locked, so that the GPU fetches the frame without the host's help.
        rows = gb.empty((video.height, video.pitch), np.uint8, kind="pinned")
        self.memory = np.asarray(rows)
        frame = rows[:, : video.width * 3].reshape(video.height, video.width, 3)
        self._cropped = frame[crop]
        self._uploaded = gb.empty(self._cropped.shape, np.uint8)
        self._stream = gb.Stream()

    def submit(self) -> gb.Future[gb.Buffer]:
        """Queue the frame in `memory`, which must stay as it is until the Future is done."""
        # Two copies, since one that both transfers and converts would return only when done.
        gb.copy_async(self._uploaded, self._cropped, stream=self._stream)
        rgb_planes = self._uploaded[..., ::-1].transpose(2, 0, 1)
        result = gb.empty(rgb_planes.shape, np.float16)
        return gb.copy_async(result, rgb_planes, stream=self._stream)


def frames(
    source: io.BufferedIOBase, video: Format, crop: tuple[slice, slice]
) -> Iterator[gb.Buffer]:
    """Yield each whole frame of a raw video as a new (3, H, W) Buffer."""
    in_flight: deque[gb.Future[gb.Buffer]] = deque()
    for slot in itertools.cycle([Slot(video, crop) for _ in range(IN_FLIGHT)]):
        if len(in_flight) == IN_FLIGHT:
            yield in_flight.popleft().result()  # The oldest frame, which frees this slot.
        if source.readinto(slot.memory.data) < slot.memory.nbytes:
            break
        in_flight.append(slot.submit())
    for future in in_flight:
        yield future.result()


DEMO = Format(height=360, width=640, pitch=2048)
DEMO_CROP = np.s_[68:292, 208:432]


def noise(video: Format, count: int = 10) -> bytes:
    return np.random.default_rng(0).bytes(count * video.height * video.pitch)


def main() -> None:
    for number, planes in enumerate(frames(io.BytesIO(noise(DEMO)), DEMO, DEMO_CROP)):
        # A model would take torch.from_dlpack(planes) instead, with no copy.
        colour = planes.to_numpy().mean(axis=(1, 2), dtype=np.float64)
        print(f"frame {number}:", *(f"{mean:.6f}" for mean in colour))


if __name__ == "__main__":
    main()
