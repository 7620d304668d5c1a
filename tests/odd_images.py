"""One picture, saved in every way that people's folders have it."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

_Y, _X = np.mgrid[:96, :128]
COLOUR = np.stack([_X * 2, _Y * 2, 255 - _X - _Y], axis=-1).astype(np.uint8)
GREY = np.repeat((_X + _Y)[..., None], 3, axis=-1).astype(np.uint8)
# What is stored so that each EXIF orientation shows the picture upright.
_STORED = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def saved(image, format, **options):
    file = io.BytesIO()
    best = {"quality": 100, "subsampling": 0} if format == "JPEG" else {}
    image.save(file, format, **best, **options)
    return file.getvalue()


def turned(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(Image.fromarray(COLOUR).transpose(_STORED[orientation]), format, exif=exif)


def colour_png_of_16_bits():
    """Pillow cannot write one."""

    def chunk(name, content):
        crc = zlib.crc32(name + content)
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", crc)

    rows = b"".join(b"\0" + row.tobytes() for row in (COLOUR.astype(int) * 257).astype(">u2"))
    header = struct.pack(">IIBBBBB", 128, 96, 16, 2, 0, 0, 0)
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def odd_images():
    """By file name: its bytes, and the pixels that it means."""
    colour, grey = Image.fromarray(COLOUR), Image.fromarray(GREY[..., 0])
    palette = colour.quantize()
    of_palette = np.array(palette.convert("RGB"))
    alpha = Image.fromarray(np.dstack([COLOUR, (_X + 20).astype(np.uint8)]))
    grey_alpha = Image.fromarray(np.dstack([GREY[..., 0], (_X + 20).astype(np.uint8)]))
    deep = Image.fromarray(GREY[..., 0].astype(np.uint16) * 257)
    # With some real black ink, which Pillow's own conversion never uses.
    ink = Image.fromarray(np.dstack([255 - COLOUR, np.full_like(COLOUR[..., 0], 51)]))
    cmyk = Image.frombytes("CMYK", ink.size, ink.tobytes())
    return {
        "plain.jpg": (saved(colour, "JPEG"), COLOUR),
        "UPPER.JPEG": (saved(colour, "JPEG"), COLOUR),
        "café, 'crème' 1.jpg": (saved(colour, "JPEG"), COLOUR),
        "trailing bytes.jpg": (saved(colour, "JPEG") + b"a phone's video", COLOUR),
        "progressive.jpg": (saved(colour, "JPEG", progressive=True), COLOUR),
        "grey.jpg": (saved(grey, "JPEG"), GREY),
        "cmyk.jpg": (saved(cmyk, "JPEG"), (COLOUR * 0.8).astype(np.uint8)),
        **{f"exif{n}.jpg": (turned(n, "JPEG"), COLOUR) for n in _STORED},
        "exif6.png": (turned(6, "PNG"), COLOUR),
        "plain.png": (saved(colour, "PNG"), COLOUR),
        "grey.png": (saved(grey, "PNG"), GREY),
        "palette.png": (saved(palette, "PNG"), of_palette),
        "palette alpha.png": (saved(palette, "PNG", transparency=bytes(range(256))), of_palette),
        "alpha.png": (saved(alpha, "PNG"), COLOUR),
        "grey alpha.png": (saved(grey_alpha, "PNG"), GREY),
        "grey 16.png": (saved(deep, "PNG"), GREY),
        "colour 16.png": (colour_png_of_16_bits(), COLOUR),
        "grey 16.tif": (saved(deep, "TIFF"), GREY),
        "really png.jpg": (saved(colour, "PNG"), COLOUR),
        "really jpeg.png": (saved(colour, "JPEG"), COLOUR),
        "really gif.jpg": (saved(palette, "GIF"), of_palette),
        "really bmp.jpg": (saved(colour, "BMP"), COLOUR),
        "really webp.jpg": (saved(colour, "WEBP", lossless=True), COLOUR),
    }
