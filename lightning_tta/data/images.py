"""Decoding images."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lightning_tta.errors import InputError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")  # told by content, not by name
MAX_ASPECT_RATIO = 1000  # CLIP enlarges the shorter side to 224 before it crops


def as_in_papers(image: Image.Image) -> Image.Image:
    """Pillow's plain conversion, which ignores orientation and transparency."""
    return image.convert("RGB")


def as_shown(image: Image.Image) -> Image.Image:
    """As a viewer shows it: upright, on white where it is transparent, and with deep samples scaled, not clipped."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        levels = np.asarray(image, dtype=np.float32)
        depths = [65535] if image.mode.startswith("I;16") else [1, 255, 65535]
        white = next((depth for depth in depths if levels.max() <= depth), levels.max())
        image = Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(source: Path | bytes | Image.Image, to_rgb: Callable[[Image.Image], Image.Image]) -> Image.Image:
    try:
        if isinstance(source, Image.Image):
            return to_rgb(_within_limits(source))
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS) as image:
            return to_rgb(_within_limits(image))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {source!s:.300} ({error}). Replace it and run again.") from error


def _within_limits(image: Image.Image) -> Image.Image:
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise ValueError(f"{image.width} × {image.height} is more than {MAX_ASPECT_RATIO} to 1")
    return image
