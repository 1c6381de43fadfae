"""Match a TV channel's idents (the images that it shows between programmes) against frames, by masked SSIM.

Both images are cropped to their content and resized to one small size, so the ident's resolution and aspect
ratio do not matter. Structural similarity (SSIM) is computed in each window of a grid. The mask drops the
outer windows, which contain clocks, logos and tickers, and weights the rest by the ident's detail, because
all flat regions are similar.

Black bars may contain a channel logo or a watermark, which plain border detection misses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Box
from classifiers.media.images import FULL_FRAME_BOX, MAX_BORDER_LUMA, crop_to_box, find_content_box_in_luma
from classifiers.programmes.types import IdentMatch

MIN_CONTENT_LINE_FRACTION = 0.3
"""A row or column with a smaller fraction of non-black pixels belongs to a bar."""
MIN_BRIGHT_FRACTION = 0.9
"""Fraction of non-black pixels that an image needs for its content to be distinguishable from bars."""
MIN_BAR_FRACTION = 0.05

IDENT_MATCH_THRESHOLD = 0.7
"""On a scale where the ident itself scores 1, and a fully blurred copy of it scores 0."""
SSIM_GRID_SIZE = (8, 6)
"""The columns and rows of windows in an image."""
SSIM_WINDOW_SIZE = (8, 6)
"""The width and height of a window, in pixels."""
SSIM_C1 = (0.01 * 255) ** 2
SSIM_C2 = (0.03 * 255) ** 2
"""The standard stabilising constants of the SSIM formula, for 8-bit images."""
SSIM_WEIGHT_RANGE = (1.5, 20.0)
"""A window's weight is its luma standard deviation, clipped to this range."""
BLANK_SSIM_THRESHOLD = 0.75
"""A crop whose SSIM with its own blurred copy reaches this has too little detail to match."""
CENTRE_CROP_FRACTION = 0.125
"""Fraction that a 4:3 centre crop removes from each side of a 16:9 image."""
MAX_MATCH_GAP_SECONDS = 2.0
"""Matching frames of one ident that are at most this far apart are merged into one match."""
IDENT_WORKING_SIZE = (192, 108)


def find_box_inside_watermarked_bars(luma: np.ndarray) -> Box:
    """Return the content box of `luma`, which has shape (height, width) and values 0-255."""
    is_bright = luma > MAX_BORDER_LUMA
    return find_content_box_in_luma(
        np.outer(
            is_bright.mean(axis=1) > MIN_CONTENT_LINE_FRACTION,
            is_bright.mean(axis=0) > MIN_CONTENT_LINE_FRACTION,
        )
        * np.uint8(255)
    )


def is_mostly_bright(luma: np.ndarray) -> bool:
    return bool((luma > MAX_BORDER_LUMA).mean() > MIN_BRIGHT_FRACTION)


def crop_watermarked_bars(image: Image.Image) -> Image.Image | None:
    """Return `image` without its bars, or None if it has none.

    Bars that are not cropped bias the encoder towards classifying any content as a widescreen film.
    """
    content_box = find_box_inside_watermarked_bars(np.asarray(image.convert("L")))
    cropped = crop_to_box(image, content_box)
    return (
        cropped
        if max(content_box[:2]) > MIN_BAR_FRACTION and is_mostly_bright(np.asarray(cropped.convert("L")))
        else None
    )


@dataclass(frozen=True)
class IdentTemplate:
    """An ident, preprocessed for matching."""

    name: str
    crop_windows: np.ndarray
    """Luma of each candidate crop, shape (windows, crops, pixels)."""
    baseline_ssims: np.ndarray
    """Each crop's SSIM with its blurred copy, shape (crops, 1). A black frame can score this high."""


def build_ident_template(name: str, image: Image.Image) -> IdentTemplate:
    """Preprocess `image` for matching. Raises `UnreadableFileError` if it would match any uniform frame."""
    grey_image = image.convert("L").resize(IDENT_WORKING_SIZE, Image.Resampling.BOX)
    crop_boxes = _get_candidate_boxes(grey_image)
    content_windows = _extract_ssim_windows(grey_image, crop_boxes[:2])
    # In a bright ident, the edges of uncropped bars would dominate the score. A dark ident has no such edges,
    # and its bars are indistinguishable from its background, so all crops are tried.
    crop_windows = (
        content_windows
        if is_mostly_bright(content_windows[:, 0])
        else _extract_ssim_windows(grey_image, crop_boxes)
    )
    baseline_ssims = compute_masked_ssim(
        crop_windows, np.broadcast_to(crop_windows.mean(axis=2, keepdims=True), crop_windows.shape)
    ).diagonal()
    has_detail = baseline_ssims < BLANK_SSIM_THRESHOLD
    if not has_detail.any():
        raise UnreadableFileError(
            "it is blank or nearly so: choose a frame that shows the ident's logo or title"
        )
    return IdentTemplate(name, crop_windows[:, has_detail], baseline_ssims[has_detail, None])


class IdentMatcher:
    """Accumulate `matches` from a recording's frames, which must be passed in chronological order."""

    def __init__(self, idents: Sequence[IdentTemplate]) -> None:
        self._idents = idents
        self._last_match_indexes: dict[int, int] = {}
        self.matches: list[IdentMatch] = []

    def match_frame(self, time: float, low_res_image: Image.Image) -> None:
        """Compare `low_res_image`, the frame at `time` seconds, with each ident, and record any match."""
        if not self._idents:
            return
        grey_image = low_res_image.convert("L")
        frame_windows = _extract_ssim_windows(grey_image, _get_candidate_boxes(grey_image))
        for index, ident in enumerate(self._idents):
            score = float(
                (
                    (compute_masked_ssim(ident.crop_windows, frame_windows) - ident.baseline_ssims)
                    / (1 - ident.baseline_ssims)
                ).max()
            )
            if score >= IDENT_MATCH_THRESHOLD:
                self._record_match(index, IdentMatch(ident.name, time, round(score, 2), time, time))

    def _record_match(self, ident_index: int, match: IdentMatch) -> None:
        match_index = self._last_match_indexes.get(ident_index)
        if match_index is None or match.time - self.matches[match_index].end > MAX_MATCH_GAP_SECONDS:
            self._last_match_indexes[ident_index] = len(self.matches)
            self.matches.append(match)
        else:
            previous_match = self.matches[match_index]
            best_match = match if match.score > previous_match.score else previous_match
            self.matches[match_index] = replace(best_match, start=previous_match.start, end=match.end)


def compute_masked_ssim(ident_windows: np.ndarray, frame_windows: np.ndarray) -> np.ndarray:
    """Return the SSIM (-1 to 1) of each pair of crops, shape (ident crops, frame crops)."""
    mean_x, mean_y = ident_windows.mean(axis=2)[:, :, None], frame_windows.mean(axis=2)[:, None]
    x, y = ident_windows - mean_x, frame_windows.swapaxes(1, 2) - mean_y
    variance_x, variance_y = (x**2).mean(axis=2, keepdims=True), (y**2).mean(axis=1, keepdims=True)
    luminance = (2 * mean_x * mean_y + SSIM_C1) / (mean_x**2 + mean_y**2 + SSIM_C1)
    structure = (2 * x @ y / x.shape[2] + SSIM_C2) / (variance_x + variance_y + SSIM_C2)
    weights = np.sqrt(variance_x).clip(*SSIM_WEIGHT_RANGE)
    return (weights * luminance * structure).sum(axis=0) / weights.sum(axis=0)


def _get_candidate_boxes(grey_image: Image.Image) -> list[Box]:
    """Return four crops: inside watermarked bars, its 4:3 centre, inside black bars, and the full frame."""
    pixels = np.asarray(grey_image)
    left, top, right, bottom = content_box = find_box_inside_watermarked_bars(pixels)
    margin = CENTRE_CROP_FRACTION * (right - left)
    return [
        content_box,
        (left + margin, top, right - margin, bottom),
        find_content_box_in_luma(pixels),
        FULL_FRAME_BOX,
    ]


def _extract_ssim_windows(grey_image: Image.Image, crop_boxes: Sequence[Box]) -> np.ndarray:
    """Return the inner windows of each of `crop_boxes`, shape (windows, crops, pixels)."""
    column_count, row_count = SSIM_GRID_SIZE
    width, height = SSIM_WINDOW_SIZE
    pixel_boxes = (np.array(crop_boxes) * (*grey_image.size, *grey_image.size)).tolist()
    size = (column_count * width, row_count * height)
    crops = np.array(
        [grey_image.resize(size, Image.Resampling.BILINEAR, box) for box in pixel_boxes], np.float32
    )
    inner_windows = crops.reshape(len(crop_boxes), row_count, height, column_count, width)[:, 1:-1, :, 1:-1]
    return inner_windows.transpose(1, 3, 0, 2, 4).reshape(-1, len(crop_boxes), width * height)
