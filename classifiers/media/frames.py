"""Convert a decoded video frame to the image that a player would show on a standard dynamic range display."""

import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from PIL import Image

MAX_IMAGE_SIDE_PIXELS = 640
LOW_RES_IMAGE_SIZE = (192, 108)
"""The width and height, in pixels, of the images that shot detection and motion analysis use."""
HDR_TRANSFER_FUNCTIONS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# Code points of ITU-T H.273.
COLOUR_TAG_UNSPECIFIED = 2
COLOUR_TAG_RESERVED = 3
SUPPORTED_COLOUR_MATRICES = (0, 1, 4, 5, 6, 7, 9)

REFERENCE_WHITE_NITS = 203.0
"""The luminance of diffuse white in HDR, by ITU-R BT.2408."""
SDR_WHITE_NITS = 100.0
MAX_MEAN_TO_WHITE_RATIO = 0.25
"""A frame whose mean is above this fraction of `REFERENCE_WHITE_NITS` gets a higher white level."""
PEAK_QUANTILE = 0.995
"""Brighter pixels are specular highlights, and are clipped."""
LEVEL_SMOOTHING_RATE = 0.1
"""The fraction of the distance to a frame's own peak and white levels that the smoothed levels move."""
MAX_SMOOTHED_WHITE_RATIO = 2.1
"""A white level that changes by a larger factor indicates a cut, so the levels are reset."""
SDR_GAMMA = 2.4
HLG_PEAK_NITS = 1000.0
HLG_SYSTEM_GAMMA = 1.2
BT2020_LUMA_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
"""For linear RGB, from ITU-R BT.2407."""

_thread_scalers = threading.local()


@dataclass(frozen=True)
class Frame:
    """A decoded video frame, with the metadata that is needed to display it."""

    time: float
    """Seconds from the start of the file."""
    raw: av.VideoFrame
    aspect_ratio: float
    """Display width divided by display height, before rotation."""
    quarter_turns: int
    """Anticlockwise quarter turns that make the frame upright."""
    is_tagged_stereo: bool = False
    """Whether the file's name or metadata says that it is 3D."""

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of `to_image`, before rotation."""
        height = min(self.raw.height, MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS / self.aspect_ratio)
        return max(1, round(height * self.aspect_ratio)), max(1, round(height))

    def to_image(self) -> Image.Image:
        """Return the upright RGB image, with square pixels and sides up to `MAX_IMAGE_SIDE_PIXELS`."""
        if self.raw.color_trc not in HDR_TRANSFER_FUNCTIONS:
            return self._rotate_upright(self.rescale_raw(self.size, "rgb24", "BICUBIC").to_ndarray())
        return self._rotate_upright(ToneMapper().map_frame(self, self.size, "BICUBIC"))

    def to_low_res_image(self) -> Image.Image:
        """Return the upright RGB image, resized to `LOW_RES_IMAGE_SIZE` regardless of aspect ratio."""
        size = LOW_RES_IMAGE_SIZE[::-1] if self.quarter_turns % 2 else LOW_RES_IMAGE_SIZE
        return self._rotate_upright(self.rescale_raw(size, "rgb24", "AREA").to_ndarray())

    def rescale_raw(
        self, size: tuple[int, int], pixel_format: str | None, interpolation: str, **colour_options: Any
    ) -> av.VideoFrame:
        """Return `raw` resized to `size`, unrotated. A `pixel_format` of None keeps the format."""
        # Initialising a scaler is slow, so each thread caches one per pixel format and interpolation.
        scaler = vars(_thread_scalers).setdefault(f"{pixel_format} {interpolation}", VideoReformatter())
        return scaler.reformat(
            self.raw, *size, pixel_format, interpolation=interpolation, threads=1, **colour_options
        )

    def _rotate_upright(self, pixels: np.ndarray) -> Image.Image:
        return Image.fromarray(np.rot90(pixels, self.quarter_turns))


def clear_unsupported_colour_tags(raw: av.VideoFrame) -> None:
    """Reset rare and reserved colour tags, which players ignore but FFmpeg's scaler rejects."""
    if raw.colorspace not in SUPPORTED_COLOUR_MATRICES:
        raw.colorspace = COLOUR_TAG_UNSPECIFIED
    if raw.color_primaries == COLOUR_TAG_RESERVED:
        raw.color_primaries = COLOUR_TAG_UNSPECIFIED
    if raw.color_trc == COLOUR_TAG_RESERVED:
        raw.color_trc = COLOUR_TAG_UNSPECIFIED


def convert_to_nits(signal: np.ndarray, transfer_function: int, primaries: int) -> np.ndarray:
    """Convert the uint16 PQ or HLG RGB `signal`, shape (..., 3), to linear BT.709 RGB in nits."""
    nits = _build_linear_light_table(transfer_function)[signal]
    if transfer_function == ColorTrc.ARIB_STD_B67:
        nits *= HLG_PEAK_NITS * (nits @ BT2020_LUMA_WEIGHTS)[..., None] ** (HLG_SYSTEM_GAMMA - 1)
    return nits if primaries == ColorPrimaries.BT709 else np.maximum(nits @ BT2020_TO_BT709.T, 0)


class ToneMapper:
    """Converts consecutive PQ or HLG frames to BT.709.

    The white level follows the frames' brightness, and an extended Reinhard curve compresses the range up to
    their peak. FFmpeg's scaler uses a fixed range, in which a bright frame loses its contrast and its colour.
    """

    def __init__(self) -> None:
        self._peak_nits = self._white_nits = 0.0

    def map_frame(self, frame: Frame, size: tuple[int, int], interpolation: str) -> np.ndarray:
        """Return `frame` resized to `size`, unrotated, as uint8 RGB of shape (height, width, 3)."""
        signal = frame.rescale_raw(size, "rgb48le", interpolation).to_ndarray()
        nits = convert_to_nits(signal, frame.raw.color_trc, frame.raw.color_primaries)
        # All channels of a pixel get the gain of the brightest, which preserves hue and saturation.
        brightness = np.maximum(np.maximum(nits[..., 0], nits[..., 1]), nits[..., 2])
        self._update_levels(brightness)
        gain = (1 + brightness * (self._white_nits / self._peak_nits**2)) / (self._white_nits + brightness)
        return np.rint(255 * np.minimum(nits * gain[..., None], 1) ** (1 / SDR_GAMMA)).astype(np.uint8)

    def _update_levels(self, brightness: np.ndarray) -> None:
        """Move the levels towards those of `brightness`, in nits. Unsmoothed levels make a video flicker."""
        peak = max(SDR_WHITE_NITS, float(np.quantile(brightness[::2, ::2], PEAK_QUANTILE)))
        white = min(peak, max(REFERENCE_WHITE_NITS, float(brightness.mean()) / MAX_MEAN_TO_WHITE_RATIO))
        is_same_shot = 1 / MAX_SMOOTHED_WHITE_RATIO < self._white_nits / white < MAX_SMOOTHED_WHITE_RATIO
        rate = LEVEL_SMOOTHING_RATE if is_same_shot else 1
        self._peak_nits += rate * (peak - self._peak_nits)
        self._white_nits += rate * (white - self._white_nits)


@cache
def _build_linear_light_table(transfer_function: int) -> np.ndarray:
    """Return the linear value of each uint16 code by ITU-R BT.2100: nits for PQ, and 0-1 for HLG."""
    signal = np.linspace(0, 1, 2**16, dtype=np.float32)
    if transfer_function == ColorTrc.ARIB_STD_B67:
        highlights = np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892
        return np.where(signal <= 0.5, signal**2 / 3, highlights / 12)
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
