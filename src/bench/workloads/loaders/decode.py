"""Image files as upright RGB, for the loaders built on PyTorch."""

import contextlib
import io
from collections.abc import Iterator

from PIL import Image, ImageOps

from bench.contract.errors import WorkloadError

JPEG_MAGIC = b"\xff\xd8\xff"


def open_rgb(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content))
    ImageOps.exif_transpose(image, in_place=True)
    return image if image.mode == "RGB" else image.convert("RGB")


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Decoders do not know which file they were given."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise WorkloadError(f"Cannot read the image {path} ({error}). Mend or remove it.") from None
