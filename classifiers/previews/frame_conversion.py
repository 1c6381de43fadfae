"""Convert decoded frames to a preview's format: upright, 2D, BT.709 4:2:0, in one size with square pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from classifiers.core.types import Box
from classifiers.media.frames import COLOUR_TAG_UNSPECIFIED, HDR_TRANSFER_FUNCTIONS, Frame, ToneMapper
from classifiers.media.images import FULL_FRAME_BOX
from classifiers.media.stereo import compute_eye_aspect_ratio, find_eye_box

MAX_LONG_SIDE_PIXELS = 960
MAX_SHORT_SIDE_PIXELS = 540
MIN_HD_HEIGHT_PIXELS = 720
ASPECT_TOLERANCE_PIXELS = 4
"""A smaller mismatch with the output size is a rounding error, so the frame is not padded."""
BLACK_YUV = (16, 128, 128)
PLANE_SUBSAMPLING = (1, 2, 2)


def select_eye_box(frames: Sequence[Frame]) -> Box:
    """Return the most frequent result of `find_eye_box` for `frames`. A tie favours the whole frame."""
    boxes = [find_eye_box(frame.to_image(), frame.is_tagged_stereo) for frame in frames]
    return max((FULL_FRAME_BOX, *boxes), key=boxes.count)


def select_output_size(frame: Frame, eye_box: Box) -> tuple[int, int]:
    """Return the (width, height) of a preview of the part `eye_box` of `frame`. It is never upscaled."""
    upright_height = frame.raw.height * (frame.aspect_ratio if frame.quarter_turns % 2 else 1)
    height = upright_height * eye_box[3]
    width = height * _get_view_aspect_ratio(frame, eye_box)
    scale = min(1, MAX_LONG_SIDE_PIXELS / max(width, height), MAX_SHORT_SIDE_PIXELS / min(width, height))
    return _round_to_even(width * scale), _round_to_even(height * scale)


class FrameConverter:
    """Converts the part `eye_box` of one clip's frames, in order, to the output `size`."""

    def __init__(self, size: tuple[int, int], eye_box: Box) -> None:
        self._size = size
        self._eye_box = eye_box
        self._tone_mapper = ToneMapper()

    def convert_frame(self, frame: Frame) -> np.ndarray:
        """Return the Y, U and V planes, padded with black and concatenated: shape (1.5 * height, width)."""
        width, height = self._size
        view_width, view_height = self._get_view_size(frame)
        # An eye's box starts at the origin, so its far corner is its size.
        scaled_size = round(view_width / self._eye_box[2]), round(view_height / self._eye_box[3])
        scaled_frame = self._scale_frame(frame, scaled_size[::-1] if frame.quarter_turns % 2 else scaled_size)
        output = np.empty((height * 3 // 2, width), np.uint8)
        output_planes = output[:height], *output[height:].reshape(2, height // 2, width // 2)
        for pixels, output_plane, subsampling, black_value in zip(
            _iterate_plane_arrays(scaled_frame), output_planes, PLANE_SUBSAMPLING, BLACK_YUV, strict=True
        ):
            row_count, column_count = view_height // subsampling, view_width // subsampling
            top, left = (output_plane.shape[0] - row_count) // 2, (output_plane.shape[1] - column_count) // 2
            view_pixels = np.rot90(pixels, frame.quarter_turns)[:row_count, :column_count]
            output_plane.fill(black_value)
            output_plane[top : top + row_count, left : left + column_count] = view_pixels
        return output

    def _get_view_size(self, frame: Frame) -> tuple[int, int]:
        """Return the largest size with the view's aspect ratio that fits the output size."""
        width, height = self._size
        aspect_ratio = _get_view_aspect_ratio(frame, self._eye_box)
        view_size = (
            min(width, _round_to_even(height * aspect_ratio)),
            min(height, _round_to_even(width / aspect_ratio)),
        )
        return self._size if width + height - sum(view_size) <= ASPECT_TOLERANCE_PIXELS else view_size

    def _scale_frame(self, frame: Frame, size: tuple[int, int]) -> av.VideoFrame:
        raw = frame.raw
        if raw.color_trc in HDR_TRANSFER_FUNCTIONS:
            pixels = self._tone_mapper.map_frame(frame, size, "AREA")
            frame = replace(frame, raw=av.VideoFrame.from_ndarray(pixels, "rgb24"))
        elif raw.colorspace == COLOUR_TAG_UNSPECIFIED:  # Infer it from the height, as players do.
            raw.colorspace = Colorspace.ITU709 if raw.height >= MIN_HD_HEIGHT_PIXELS else Colorspace.ITU601
        return frame.rescale_raw(
            size, "yuv420p", "AREA", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )


def _get_view_aspect_ratio(frame: Frame, eye_box: Box) -> float:
    upright_aspect_ratio = 1 / frame.aspect_ratio if frame.quarter_turns % 2 else frame.aspect_ratio
    return compute_eye_aspect_ratio(upright_aspect_ratio, eye_box)


def _iterate_plane_arrays(frame: av.VideoFrame) -> Iterator[np.ndarray]:
    for plane in frame.planes:
        yield np.asarray(plane, np.uint8).reshape(-1, plane.line_size)[: plane.height, : plane.width]


def _round_to_even(pixels: float) -> int:
    return 2 * max(1, round(pixels / 2))
