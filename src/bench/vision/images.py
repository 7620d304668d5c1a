"""Decoding. Every loader sees an image as upright 8-bit RGB, with any alpha dropped.

Decoders disagree on all but the commonest kinds of file. So each loader names the kinds that its
own decoder gets right, and the rest are decoded here.
"""

import io
import os
import struct
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from bench.core.formats import UnreadableError

Pixels = NDArray[np.uint8]
# A file's bytes, or height × width × channels.
Stored = bytes | Pixels

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm"),
)
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
# Where Pillow refuses the other kinds of file.
MOST_PIXELS = 178_956_970
# Pillow would hand some others to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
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


def examine(file: BinaryIO, thorough: bool = False) -> str:
    """The image's kind. It is decoded only if asked, or if its header or its end is in doubt."""
    kind, _ = _header(file)
    ending = JPEG_END if kind.startswith("jpeg") else _PNG_END
    if kind != "other" and not thorough:
        file.seek(-len(ending), os.SEEK_END)
        if file.read() == ending:
            return kind
    file.seek(0)
    found = _decoded(file.read())[1]
    return found if kind == "other" and found not in ("jpeg", "mpo", "png") else kind


def open_image(stored: Stored, channels: int = 3) -> Image.Image:
    if isinstance(stored, bytes):
        image = _decoded(stored)[0]
    else:
        image = Image.fromarray(stored[..., :3] if stored.shape[2] > 2 else stored[..., 0])
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def pixels_of(stored: Stored, channels: int = 3) -> Pixels:
    if not isinstance(stored, bytes) and stored.shape[2] == channels:
        return stored
    return np.atleast_3d(np.asarray(open_image(stored, channels)))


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
    return stored, "png" if stored.startswith(PNG_START) else _decoded(stored)[1]


class ImageContent:
    """Images as a `bench.core.formats.Content`."""

    name = "images"
    suffixes = IMAGE_SUFFIXES
    examine = staticmethod(examine)
    decode = staticmethod(pixels_of)
    as_file = staticmethod(as_file)

    def kind_of_array(self, array: Pixels) -> str:
        return {1: "raw+grey", 3: "raw"}.get(array.shape[2], "raw+alpha")

    def channels_to_store(self, kinds: set[str], wanted: int) -> int:
        return 1 if kinds == {"raw+grey"} else wanted


def _decoded(content: bytes) -> tuple[Image.Image, str]:
    """Upright in mode L or RGB, and the name of its format."""
    kind, orientation = _header(io.BytesIO(content))
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
        format = str(image.format).lower()
        image.load()
        if kind == "other":
            ImageOps.exif_transpose(image, in_place=True)
    except UnidentifiedImageError:
        raise UnreadableError("it is not an image" if content else "it is empty") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableError(str(error).rstrip(".")) from None
    if image.mode.startswith("I"):  # convert() would clip 16 bits to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode not in ("L", "RGB"):
        image.info.pop("transparency", None)
        image = image.convert("RGB")
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return image, format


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
