"""Open still images, and detect and crop black borders. Does not import PyAV."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Box

MAX_IMAGE_MEGAPIXELS = 80


IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
IMAGE_TOO_LARGE_MESSAGE = f"the picture is over the limit of {MAX_IMAGE_MEGAPIXELS} megapixels"

# Letterbox and pillarbox borders are cropped, because they would fill much of the encoder's input.
FULL_FRAME_BOX: Box = (0.0, 0.0, 1.0, 1.0)
MAX_BORDER_LUMA = 10
"""The highest luma, 0-255, that compression artefacts reach in a black border."""
MAX_BORDER_BRIGHT_FRACTION = 0.02
"""A row or column with at most this fraction of brighter pixels belongs to the border."""
MAX_BORDER_FRACTION = 0.36
"""Relative to the image side. Portrait phone footage in a 16:9 frame has borders of 0.34."""


def open_image(file: Path | IO[bytes]) -> Image.Image:
    """Return the image in `file` as RGB, with its EXIF orientation applied. Raises `UnreadableFileError`."""
    try:
        with Image.open(file, formats=IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_MEGAPIXELS * 1e6:
                raise UnreadableFileError(IMAGE_TOO_LARGE_MESSAGE)
            upright = ImageOps.exif_transpose(image)
    except UnidentifiedImageError as error:
        raise UnreadableFileError("it is not a picture, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise UnreadableFileError(IMAGE_TOO_LARGE_MESSAGE) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableFileError(f"the picture is damaged or cut short ({error})") from error
    if upright.mode.startswith("I;16"):
        # Pillow's conversion clips 16-bit values to white instead of scaling them.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return upright.convert("RGB")


def find_content_box(image: Image.Image) -> Box:
    """Return the box inside the black borders, in fractions of the image size."""
    return find_content_box_in_luma(np.asarray(image.convert("L")))


def find_content_box_in_luma(luma: np.ndarray) -> Box:
    """Return the box inside the black borders of `luma`, shape (height, width), values 0-255."""
    is_bright = luma > MAX_BORDER_LUMA
    side_border = _measure_border(is_bright.mean(axis=0))
    top_border = _measure_border(is_bright.mean(axis=1))
    return side_border, top_border, 1 - side_border, 1 - top_border


def crop_to_box(image: Image.Image, content_box: Box) -> Image.Image:
    """Crop `image` to `content_box`, which is in fractions of the image size."""
    width, height = image.size
    left, top, right, bottom = content_box
    return image.crop(
        (round(left * width), round(top * height), round(right * width), round(bottom * height))
    )


def crop_borders(image: Image.Image) -> Image.Image:
    return crop_to_box(image, find_content_box(image))


def map_box_to_full_frame(box: Box, content_box: Box) -> Box:
    """Convert `box` from fractions of `content_box` to fractions of the full image."""
    left, top, right, bottom = content_box
    width, height = right - left, bottom - top
    return left + box[0] * width, top + box[1] * height, left + box[2] * width, top + box[3] * height


def _measure_border(bright_fractions: np.ndarray) -> float:
    """Return the width of each of two opposite borders, as a fraction of the image side.

    Borders are symmetric, so a dark region on one side only counts as content.
    """
    bright_indexes = np.flatnonzero(bright_fractions > MAX_BORDER_BRIGHT_FRACTION)
    if not len(bright_indexes):
        return 0.0
    return min(
        int(min(bright_indexes[0], len(bright_fractions) - 1 - bright_indexes[-1])),
        int(MAX_BORDER_FRACTION * len(bright_fractions)),
    ) / len(bright_fractions)
