"""An image whose size is known at once, and of which no more is decoded than is asked for."""

import struct
import threading

import numpy as np
import simplejpeg

from bench.core.formats import Ranges
from bench.vision.images import JPEG_END, Pixels, Stored, pixels_of, plain_jpeg_frame

_per_thread = threading.local()


def _thread_buffer(size: int) -> Pixels:
    """New memory for each image would cost a fault for each page."""
    if len(getattr(_per_thread, "buffer", ())) < size:
        _per_thread.buffer = np.empty(size, np.uint8)
    buffer: Pixels = _per_thread.buffer
    return buffer


class Picture:
    def __init__(self, stored: Stored, channels: int, ranges: Ranges | None = None) -> None:
        self._stored, self._channels = stored, channels
        is_file = isinstance(stored, bytes) and channels == 3
        self._frame = plain_jpeg_frame(stored) if is_file else None  # type: ignore[arg-type]
        if self._frame is None:
            self._stored = pixels_of(stored, channels, ranges)
            self.height, self.width = self._stored.shape[:2]
        else:
            self.height, self.width = struct.unpack_from(">HH", stored, self._frame)  # type: ignore[arg-type]

    @staticmethod
    def of_plain_jpeg(stored: Stored) -> "Picture | None":
        """None for an image that would have to be decoded to learn its size."""
        is_plain = isinstance(stored, bytes) and plain_jpeg_frame(stored) is not None
        return Picture(stored, 3) if is_plain else None

    @property
    def jpeg(self) -> bytes | None:
        """The file, if it is an upright JPEG. Any other image has been decoded already."""
        return self._stored if isinstance(self._stored, bytes) else None

    def decode(self, rows: int, shrink: float) -> tuple[Pixels, int]:
        """At least the first `rows`, made up to `shrink` times smaller; and how many times.

        The pixels last until this thread decodes again.
        """
        content, frame = self._stored, self._frame
        if frame is None or not isinstance(content, bytes):
            return pixels_of(content, self._channels), 1
        # Only these reductions have SIMD code.
        times = next(n for n in (8, 4, 2, 1) if n <= max(1, shrink))
        # Subsampled colour is smoothed with that of the next row.
        height, rows = self.height, rows + 2 * times
        # A file with its end mark is whole, so the decoder may be told that it is less high, and
        # forgiven for finding more. No maintained wheel has libjpeg-turbo's own cropping.
        is_cut = rows < height and content.endswith(JPEG_END)
        if is_cut:
            height, view = rows, memoryview(content)
            content = b"".join((view[:frame], struct.pack(">H", height), view[frame + 2 :]))
        least = {"min_height": -(-height // times), "min_width": -(-self.width // times)}
        buffer = _thread_buffer(3 * least["min_height"] * least["min_width"])
        try:
            return simplejpeg.decode_jpeg(content, buffer=buffer, strict=not is_cut, **least), times
        except ValueError:  # Pillow decides what counts as damage, as for every loader
            return pixels_of(self._stored, self._channels), 1
