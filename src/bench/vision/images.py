"""Decoding. Every loader sees an image as upright 8-bit RGB, with any alpha dropped.

Decoders disagree on all but the commonest kinds of file. So each loader names the kinds that its
own decoder gets right, and the rest are decoded here.
"""

import functools
import io
import math
import os
import struct
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from bench.core.formats import Ranges, UnreadableError, widen

Pixels = NDArray[np.uint8]
# A file's bytes, or height × width × channels.
Stored = bytes | Pixels

_USUAL_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
# Where Pillow refuses the other kinds of file.
MOST_PIXELS = 178_956_970
# Pillow hands EPS to an outside program, only identifies some, and others share their endings with
# data that is no picture.
_NOT_READ = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "FLI", "IPTC", "PCD"}
# By Pillow's mode, pixels of more than a byte.
_DEEP_TYPES = {"F": "float", "I": "32-bit"}
_SIXTEEN_BITS = "16-bit"
_DEPTHS = (8, 10, 12, 16, 20, 24, 32)
_T = Image.Transpose
_UPRIGHT = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_USUAL_LUMA_FACTORS = (0x11, 0x21, 0x22, 0x12, 0x41, 0x42)
_PNG_COLOURS = {0: "", 2: "", 3: "+palette", 4: "+alpha", 6: "+alpha"}


def kind_of(content: bytes) -> str:
    """From the header: `jpeg` or `png` with traits such as `+cmyk` or `+rotated`, or `other`."""
    return _header(io.BytesIO(content))[0]


def plain_jpeg_frame(content: bytes) -> int | None:
    """Where the height and width stand in an upright RGB or grey JPEG. None for any other file."""
    if not content.startswith(JPEG_START):
        return None
    try:
        kind, exif, frame = _jpeg_header(io.BytesIO(content))
    except (struct.error, KeyError, UnreadableError):
        return None
    return frame if kind == "jpeg" and not (exif and _orientation(exif) in _UPRIGHT) else None


def has_usual_subsampling(content: bytes) -> bool:
    """Whether it is an upright JPEG in grey, or in 4:4:4, 4:2:2, 4:2:0, 4:4:0, 4:1:1 or 4:1:0."""
    if (frame := plain_jpeg_frame(content)) is None:
        return False
    # A byte for each component: its horizontal sampling factor, and then its vertical one.
    luma, *chroma = content[frame + 6 : frame + 6 + 3 * content[frame + 4] : 3] or [0]
    return not chroma or (luma in _USUAL_LUMA_FACTORS and chroma == [0x11, 0x11])


def examine(file: BinaryIO, thorough: bool = False, ranges: Ranges | None = None) -> str:
    """The image's kind. It is decoded only if asked, if it may have deep pixels, or if its header
    or its end is in doubt. `ranges` is widened to hold any deep pixels."""
    kind, _ = _header(file)
    ending = JPEG_END if kind.startswith("jpeg") else _PNG_END
    if kind != "other" and not thorough and "+16bit" not in kind:
        file.seek(-len(ending), os.SEEK_END)
        if file.read() == ending:
            return kind
    file.seek(0)
    image, found = _loaded(file.read())
    if ranges is not None and (deep := _deep_type(image)):
        widen(ranges, deep, *_extremes(image))
    return found if kind == "other" and found not in ("jpeg", "mpo", "png") else kind


def open_image(stored: Stored, channels: int = 3, ranges: Ranges | None = None) -> Image.Image:
    """`ranges` are those of the image's dataset, by which deep pixels are scaled."""
    if isinstance(stored, bytes):
        image = _loaded(stored)[0]
        if image.mode not in ("L", "RGB"):
            image = _as_bytes(image, ranges or {})
    else:
        image = Image.fromarray(stored[..., :3] if stored.shape[2] > 2 else stored[..., 0])
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def pixels_of(stored: Stored, channels: int = 3, ranges: Ranges | None = None) -> Pixels:
    if not isinstance(stored, bytes) and stored.shape[2] == channels:
        return stored
    return np.atleast_3d(np.asarray(open_image(stored, channels, ranges)))


def encode(stored: Stored, channels: int, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    open_image(stored, channels).save(file, format, **options)
    return file.getvalue()


def as_file(stored: Stored) -> tuple[bytes, str]:
    """An image file and its true ending. Files are kept as they are, and pixels become a PNG."""
    if not isinstance(stored, bytes):
        return encode(stored, 3 if stored.shape[2] > 2 else 1, "PNG", compress_level=1), "png"
    if stored.startswith(JPEG_START):
        return stored, "jpg"
    if stored.startswith(PNG_START):
        return stored, "png"
    format = _loaded(stored)[1]
    endings = [
        ending[1:] for ending, name in _formats_by_ending().items() if name == format.upper()
    ]
    return stored, format if format in endings else next(iter(endings), "png")


def uses_16_bits(ranges: Ranges) -> bool:
    """Whether 16-bit pixels are to keep their upper byte, as the libraries' decoders have it."""
    return _SIXTEEN_BITS not in ranges or _scale(_SIXTEEN_BITS, *ranges[_SIXTEEN_BITS])[1] == 2**16


class ImageContent:
    """Images as a `bench.core.formats.Content`."""

    name, is_text = "images", False
    examine = staticmethod(examine)
    decode = staticmethod(pixels_of)
    as_file = staticmethod(as_file)

    @functools.cached_property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*_USUAL_SUFFIXES, *_formats_by_ending()]))

    def describe_ranges(self, ranges: Ranges) -> str | None:
        parts = []
        for deep, (least, greatest) in sorted(ranges.items()):
            black, white = _scale(deep, least, greatest)
            white -= deep != "float"
            parts.append(
                f"The {deep} images have values from {least:.6g} to {greatest:.6g}, and are scaled "
                f"to 8 bits with {black:.10g} as black and {white:.10g} as white."
            )
        return " ".join(parts) or None

    def kind_of_array(self, array: Pixels, ranges: Ranges) -> str:
        return {1: "raw+grey", 3: "raw"}.get(array.shape[2], "raw+alpha")

    def channels_to_store(self, kinds: set[str], wanted: int) -> int:
        return 1 if kinds == {"raw+grey"} else wanted


@functools.cache
def _formats() -> tuple[str, ...]:
    """Loading all of Pillow's plugins takes time, which JPEGs and PNGs do without."""
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_READ)


def _formats_by_ending() -> dict[str, str]:
    return {end: name for end, name in Image.registered_extensions().items() if name in _formats()}


def _loaded(content: bytes) -> tuple[Image.Image, str]:
    """Upright, in its own mode, and the name of its format."""
    kind, orientation = _header(io.BytesIO(content))
    try:
        formats = _formats() if kind == "other" else ("JPEG", "PNG")
        image: Image.Image = Image.open(io.BytesIO(content), formats=formats)
        format = str(image.format).lower()
        image.load()
        if kind == "other":
            ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        problem = "it is not an image that Pillow can read" if content else "it is empty"
        raise UnreadableError(problem) from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error).rstrip(".")) from None
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return image, format


def _deep_type(image: Image.Image) -> str | None:
    return _SIXTEEN_BITS if image.mode.startswith("I;16") else _DEEP_TYPES.get(image.mode)


def _extremes(image: Image.Image) -> tuple[float, float]:
    values = np.asarray(image)
    values = values[_has_value(values)]
    return (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)


def _has_value(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Maps and scans mark a missing value with NaN, or with the least or greatest float."""
    return np.asarray(np.abs(values) < 1e30)


def _scale(deep: str, least: float, greatest: float) -> tuple[float, float]:
    """The values that become 0 and 256: those of the least usual depth that holds them all."""
    largest = max(-least, greatest)
    if deep == "float":
        top = 2.0 ** math.ceil(math.log2(max(1.0, largest)))
    else:
        top = next(2.0**bits for bits in _DEPTHS if largest < 2**bits)
    return -top if least < 0 else 0.0, top


def _as_bytes(image: Image.Image, ranges: Ranges) -> Image.Image:
    """In mode L or RGB. For deep pixels, Pillow's own conversion would clip to black or white."""
    if (deep := _deep_type(image)) is None:
        image.info.pop("transparency", None)
        return image.convert("RGB")
    # A dataset that has not been scanned is taken to use the whole of its type.
    black, white = _scale(deep, *ranges.get(deep, (0, 1 if deep == "float" else 2**16 - 1)))
    values = np.asarray(image, np.float32)
    values = np.where(_has_value(values), values, black)
    return Image.fromarray(
        ((values - black) * (256 / (white - black))).clip(0, 255).astype(np.uint8)
    )


def _header(file: BinaryIO) -> tuple[str, int]:
    """Kind and EXIF orientation. Opening a file with Pillow takes ten times as long."""
    start = file.read(8)
    try:
        if start.startswith(JPEG_START):
            kind, exif, _ = _jpeg_header(file)
        elif start == PNG_START:
            kind, exif = _png_header(file)
        else:
            return "other", 1
    except (struct.error, KeyError):
        return "other", 1
    orientation = _orientation(exif) if exif else 1
    if orientation in _UPRIGHT:
        kind += "+rotated"
    return kind, orientation


def _jpeg_header(file: BinaryIO) -> tuple[str, bytes, int]:
    file.seek(2)
    kind, exif, frame = "other", b"", 0
    while True:
        lead, marker, length = struct.unpack(">BBH", file.read(4))
        if lead != 0xFF or length < 2:
            return "other", b"", 0
        if marker == 0xDA:  # the pixels begin
            return kind, exif if kind != "other" else b"", frame
        if marker in _FRAME_MARKERS:
            frame = file.tell() + 1
            bits, height, width, components = struct.unpack_from(">BHHB", file.read(length - 2))
            _check_size(height, width)
            if marker <= 0xC2 and bits == 8 and height and width:
                kind = {1: "jpeg", 3: "jpeg", 4: "jpeg+cmyk"}[components]
        elif marker == 0xE1 and not exif:
            segment = file.read(length - 2)
            exif = segment if segment.startswith(b"Exif\0\0") else b""
        else:
            file.seek(length - 2, os.SEEK_CUR)


def _png_header(file: BinaryIO) -> tuple[str, bytes]:
    width, height, bits, colour = struct.unpack(">8xIIBB7x", file.read(25))
    _check_size(height, width)
    kind = "png" + _PNG_COLOURS[colour]
    if bits == 16:
        kind += "+16bit"
    exif = b""
    while True:
        length, name = struct.unpack(">I4s", file.read(8))
        if name == b"IDAT":
            return kind, exif
        if name == b"tRNS":
            kind += "+alpha"
        if name == b"eXIf" and length < 1 << 20:
            exif = file.read(length + 4)[:-4]
        else:
            file.seek(length + 4, os.SEEK_CUR)


def _check_size(height: int, width: int) -> None:
    """The libraries' own decoders would take whatever memory a header asks for."""
    if height * width > MOST_PIXELS:
        raise UnreadableError(
            f"its {width}×{height} pixels are over the limit of {MOST_PIXELS / 1e6:.0f} million"
        )


def _orientation(exif: bytes) -> int:
    """Tag 0x0112 of the first directory. Metadata that cannot be read leaves an image as it is."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (entries,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * entries, 12):
            tag, value = struct.unpack_from(f"{order}H6xH", tiff, entry)
            if tag == 0x0112:
                return int(value)
    except struct.error:
        pass
    return 1


# Photographs of 100 megapixels exist. Twice Pillow's limit still raises, and counts as damage.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
