"""Writes frames to a GIF or an MP4, one at a time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tfrl.errors import StorageError, UsageError, import_extra
from tfrl.files import PathLike, atomic_path

# GIF delays count hundredths of a second, and browsers slow down any below two.
_SHORTEST_DELAY = 2


@contextlib.contextmanager
def video_writer(
    out: PathLike, *, fps: float, width: int | None = None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds a uint8 frame `[H, W, 3]`; `out` appears when the block ends.

    Frames get the first one's size, scaled to `width` pixels if that is given.
    """
    out = Path(out).expanduser()
    encoder_class = _ENCODERS.get(out.suffix.lower())
    if encoder_class is None:
        raise UsageError(f"A video's file name must end in .gif or .mp4, got {out}.")
    if not 0.01 <= fps <= 1000:
        raise UsageError(f"fps must lie between 0.01 and 1000, got {fps}.")
    size: tuple[int, int] | None = None

    def add(frame: np.ndarray) -> None:
        nonlocal size
        image = Image.fromarray(frame).convert("RGB")
        if size is None:
            scale = (width or image.width) / image.width
            size = (round(image.width * scale), max(round(image.height * scale), 1))
        encoder.add(image.resize(size, Image.Resampling.BOX))

    with atomic_path(out) as scratch, contextlib.closing(encoder_class(scratch, fps)) as encoder:
        yield add
        if size is None:
            raise UsageError("There was no frame to record.")
        encoder.finish()


class _Gif:
    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._images: list[Image.Image] = []
        self._starts: list[int] = []
        self._count = 0

    def add(self, image: Image.Image) -> None:
        if not self._starts or self._now() - self._starts[-1] >= _SHORTEST_DELAY:
            self._starts.append(self._now())
            self._images.append(image.quantize(method=Image.Quantize.MAXCOVERAGE))
        self._count += 1

    def finish(self) -> None:
        delays = np.maximum(np.diff([*self._starts, self._now()]), _SHORTEST_DELAY)
        first, *others = self._images
        durations = (10 * delays).tolist()
        first.save(self._path, save_all=True, append_images=others, duration=durations, loop=0)

    def close(self) -> None:
        self._images.clear()

    def _now(self) -> int:
        return round(100 * self._count / self._fps)


class _Mp4:
    def __init__(self, path: Path, fps: float) -> None:
        self._ffmpeg = import_extra("imageio_ffmpeg", "video")
        # ffmpeg would read a relative name with a colon as an address.
        self._path, self._fps = str(path.absolute()), fps
        self._count = 0

    def add(self, image: Image.Image) -> None:
        # H.264 needs even sides.
        margins = [(0, image.height % 2), (0, image.width % 2), (0, 0)]
        pixels = np.pad(np.asarray(image), margins, "edge")
        if not self._count:
            self._pipe = self._ffmpeg.write_frames(
                self._path, pixels.shape[1::-1], fps=self._fps, quality=7, macro_block_size=2
            )
            self._pipe.send(None)
        self._count += 1
        self._pipe.send(pixels)

    def finish(self) -> None:
        self.close()
        # The pipe does not report a failure of ffmpeg after the last frame, such as a full disk.
        try:
            written, _ = self._ffmpeg.count_frames_and_secs(self._path)
        except RuntimeError:
            written = 0
        if written != self._count:
            raise StorageError(f"ffmpeg wrote {written} of {self._count} frames. Is the disk full?")

    def close(self) -> None:
        if self._count:
            self._pipe.close()


_ENCODERS: dict[str, type[_Gif | _Mp4]] = {".gif": _Gif, ".mp4": _Mp4}
