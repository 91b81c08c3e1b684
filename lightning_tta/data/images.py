"""Decoding images."""

import io
from pathlib import Path

from PIL import Image

from lightning_tta.errors import InputError


def read_image(source: Path | bytes) -> Image.Image:
    """Decode as the papers do: Pillow, converted to RGB, with no regard to EXIF orientation."""
    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {source!s:.300} ({error}). Replace it and run again.") from error
