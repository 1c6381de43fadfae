"""Detect side-by-side and top-bottom 3D frames, so that only one eye's view is classified or shown.

The decision is made for each frame, by comparing its halves. A 3D tag only lowers the threshold: tags are
often wrong, and cropping a 2D frame would hide half of its content.
"""

import re
from pathlib import Path

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from classifiers.core.types import Box
from classifiers.media.images import FULL_FRAME_BOX, crop_to_box, find_content_box, map_box_to_full_frame

STEREO_NAME_PATTERN = re.compile(
    r"(?<![a-z0-9])(?:3d|(?:3d)?(?:h|f|half|full)?sbs(?:3d)?|(?:h|f|half|full)[-. _]?(?:tab|ou))(?![a-z0-9])",
    re.I,
)
LEFT_HALF_BOX: Box = (0.0, 0.0, 0.5, 1.0)
TOP_HALF_BOX: Box = (0.0, 0.0, 1.0, 0.5)

VIEW_SIZE = (96, 48)
"""The width and height, in pixels, at which the two halves are compared."""
DISPARITY_BLOCK_PIXELS = 16
"""The side of the square blocks that each get one disparity."""
MAX_DISPARITY_PIXELS = 4
"""4% of the width. Films stay within about 3%."""
DETAIL_NOISE_ENERGY = 1.0
"""In squared luma per pixel. Prevents two featureless halves from matching."""
MIN_UNTAGGED_SIMILARITY = 0.7
MIN_TAGGED_SIMILARITY = 0.45
FILM_ASPECT_RATIO_RANGE = (1.3, 2.6)
"""A 3D frame outside this range holds two whole views. In one inside it, each view is squeezed by half."""


def has_stereo_tag(path: Path, first_frame: av.VideoFrame) -> bool:
    """Return whether the name of `path`, or the container's or the codec's metadata, indicates 3D."""
    side_data = first_frame.side_data.get("STEREO3D")
    # FFmpeg's AVStereo3D starts with the packing type, which is 0 for 2D.
    has_metadata = side_data is not None and any(bytes(side_data)[:4])
    return has_metadata or path.suffix.lower() == ".mk3d" or bool(STEREO_NAME_PATTERN.search(path.stem))


def find_view_box(image: Image.Image, is_tagged_stereo: bool) -> Box:
    """Return the box of one view of `image` inside its black borders, in fractions of the image size."""
    luma = image.convert("L")
    eye_box = find_eye_box(luma, is_tagged_stereo)
    return map_box_to_full_frame(find_content_box(crop_to_box(luma, eye_box)), eye_box)


def find_eye_box(image: Image.Image, is_tagged_stereo: bool) -> Box:
    """Return `LEFT_HALF_BOX` or `TOP_HALF_BOX` if `image` is 3D, and `FULL_FRAME_BOX` otherwise."""
    width, height = VIEW_SIZE
    luma = image.convert("L")
    side_by_side = np.asarray(luma.resize((2 * width, height), Image.Resampling.BOX), np.float32)
    top_bottom = np.asarray(luma.resize((width, 2 * height), Image.Resampling.BOX), np.float32)
    _, eye_box = max(
        (MIN_TAGGED_SIMILARITY if is_tagged_stereo else MIN_UNTAGGED_SIMILARITY, FULL_FRAME_BOX),
        (compute_view_similarity(*np.hsplit(side_by_side, 2)), LEFT_HALF_BOX),
        (compute_view_similarity(*np.vsplit(top_bottom, 2)), TOP_HALF_BOX),
    )
    return eye_box


def compute_eye_aspect_ratio(frame_aspect_ratio: float, eye_box: Box) -> float:
    """Return the aspect ratio at which a 3D player displays the part `eye_box` of a frame."""
    min_ratio, max_ratio = FILM_ASPECT_RATIO_RANGE
    if eye_box == LEFT_HALF_BOX and frame_aspect_ratio > max_ratio:
        return frame_aspect_ratio / 2
    if eye_box == TOP_HALF_BOX and frame_aspect_ratio < min_ratio:
        return frame_aspect_ratio * 2
    return frame_aspect_ratio


def compute_view_similarity(first_luma: np.ndarray, second_luma: np.ndarray) -> float:
    """Return the fraction of detail that two `VIEW_SIZE` views share, given each block's best disparity."""
    first, second = _extract_detail(first_luma), _extract_detail(second_luma)
    width, height = VIEW_SIZE
    padded = np.pad(second, ((0, 0), (MAX_DISPARITY_PIXELS, MAX_DISPARITY_PIXELS)))
    shifted = sliding_window_view(padded, width, axis=1).transpose(1, 0, 2)
    block_shape = -1, DISPARITY_BLOCK_PIXELS, width // DISPARITY_BLOCK_PIXELS, DISPARITY_BLOCK_PIXELS
    block_products = (first * shifted).reshape(len(shifted), *block_shape).sum(axis=(2, 4))
    energy = (first**2).sum() + (second**2).sum() + DETAIL_NOISE_ENERGY * width * height
    return float(2 * block_products.max(axis=0).sum() / energy)


def _extract_detail(luma: np.ndarray) -> np.ndarray:
    """Return the mixed second difference of `luma`, in which borders, horizons and pillars cancel."""
    padded = np.pad(luma, ((1, 1), (2, 2)), "edge")
    horizontal = padded[:, 4:] - padded[:, :-4]
    return horizontal[2:] - horizontal[:-2]
