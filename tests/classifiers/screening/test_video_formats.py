import struct

import av
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import FRAME_FLAGS_KEY, ScreeningStatus, SourceType
from classifiers.levels.limits import LIMIT_PRESETS
from classifiers.media.decoder import VideoReader, VideoReaderPool, read_images_at
from classifiers.media.images import FULL_FRAME_BOX
from classifiers.media.stereo import LEFT_HALF_BOX, TOP_HALF_BOX, find_view_box
from classifiers.previews.frame_conversion import FrameConverter
from classifiers.previews.inputs import PreviewInputs
from classifiers.previews.rendering import probe_video_parts, render_preview
from classifiers.previews.safety import analyse_scene
from classifiers.previews.scenes import PreviewScene, SpeechPause
from classifiers.screening.video import screen_video
from classifiers.vision.frame_classifier import classify_frames
from classifiers.vision.keyframes import read_key_frames
from tests.support.videos import add_black_borders, make_pistol_frames, make_shot_frames, write_video

pytestmark = pytest.mark.usefixtures("cache_inference")

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
VIEW_SIZE = (320, 180)


def make_view(index):
    return make_shot_frames(index, 0.05, VIEW_SIZE)[0]


def make_stereo_image(left_view, axis, noise_std=0):
    """Pack `left_view` with a right view whose lower half has a larger disparity."""
    upper, lower = np.array_split(left_view, 2)
    right_view = np.vstack([np.roll(upper, -3, 1), np.roll(lower, 6, 1)])
    noise = np.random.default_rng(0).normal(0, noise_std, (45, 80, 1)).repeat(4, 0).repeat(4, 1)
    return Image.fromarray(
        np.concatenate([left_view, (right_view + noise).clip(0, 255)], axis).astype(np.uint8)
    )


@pytest.mark.parametrize(("axis", "expected_box"), [(1, LEFT_HALF_BOX), (0, TOP_HALF_BOX)])
@pytest.mark.parametrize("is_half_resolution", [True, False])
def test_untagged_3d_frame_is_cropped_to_one_eye(axis, expected_box, is_half_resolution):
    image = make_stereo_image(make_view(0), axis)
    assert find_view_box(image.resize(VIEW_SIZE) if is_half_resolution else image, False) == expected_box


def test_borders_are_cropped_inside_the_eye():
    (view,) = add_black_borders(make_shot_frames(0, 0.05, (320, 144)), 0, 18)
    assert find_view_box(make_stereo_image(view, 0), False) == pytest.approx((0, 0.05, 1, 0.45))


def test_tag_identifies_3d_with_dissimilar_eyes():
    image = make_stereo_image(make_view(0), 1, noise_std=28)
    assert [find_view_box(image, is_tagged) for is_tagged in (False, True)] == [FULL_FRAME_BOX, LEFT_HALF_BOX]


def test_2d_frame_is_never_cropped_even_if_tagged():
    pistol = make_pistol_frames(0.05, VIEW_SIZE)[0]
    table = np.broadcast_to(pistol[0, 0], pistol.shape)
    split_screens = np.hstack([table, pistol]), np.vstack([make_view(1), make_view(2)])
    for pixels in (table, pistol, *split_screens, *map(make_view, range(4))):
        assert find_view_box(Image.fromarray(pixels), True) == FULL_FRAME_BOX


@pytest.mark.parametrize(
    ("name", "configure_stream", "expected"),
    [
        ("Up.2009.3D.mkv", None, True),
        ("Up (2009) Half-OU.mkv", None, True),
        ("Up.hsbs.mp4", None, True),
        ("Tab Hunter, Ou Est 13Days.mkv", None, False),
        ("container.mkv", lambda stream: stream.metadata.update(stereo_mode="top_bottom"), True),
        ("mono.mkv", lambda stream: stream.metadata.update(stereo_mode="mono"), False),
        (
            "codec.mp4",
            lambda stream: stream.codec_context.options.update({"x264-params": "frame-packing=3"}),
            True,
        ),
    ],
)
def test_3d_tag_is_read_from_the_name_and_the_metadata(tmp_path, name, configure_stream, expected):
    path = write_video(tmp_path / name, make_shot_frames(0, 0.1), configure_stream=configure_stream)
    with VideoReader(path) as video:
        assert next(video.decode_frames()).is_tagged_stereo == expected


def test_boxes_of_a_3d_video_refer_to_the_whole_frame(tmp_path):
    image = make_stereo_image(make_pistol_frames(0.05, VIEW_SIZE)[0], 1).resize(VIEW_SIZE)
    (prediction,) = classify_frames(
        list(read_key_frames(write_video(tmp_path / "a.mkv", np.array([image] * 12))))
    )
    left, top, right, bottom = prediction.boxes["gun"][0]
    # Only the horizontal coordinates differ between one view and the whole frame.
    assert (left, right) == pytest.approx((0.125, 0.36), abs=0.08)
    assert (top + bottom) / 2 == pytest.approx(0.5, abs=0.1)


def render_first_frame(path):
    """Return the first frame of a preview of the video at `path`."""
    inputs = PreviewInputs(tuple(probe_video_parts([(0, path)])))
    with VideoReaderPool() as readers:
        render_preview(readers, inputs, [(0, 0.1)], path.with_name("preview.mp4"), lambda _: None)
    with av.open(path.with_name("preview.mp4")) as container:
        return next(container.decode(video=0)).to_image()


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_half_resolution", [True, False])
def test_preview_of_a_3d_video_shows_one_unsqueezed_eye(tmp_path, axis, is_half_resolution):
    image = make_stereo_image(make_view(0), axis)
    frames = np.array([image.resize(VIEW_SIZE) if is_half_resolution else image] * 3)
    preview_image = render_first_frame(write_video(tmp_path / "a.mkv", frames))
    assert preview_image.width / preview_image.height == pytest.approx(16 / 9, abs=0.03)
    assert np.abs(np.asarray(preview_image.resize(VIEW_SIZE), float) - make_view(0)).mean() < 8


def write_hdr_video(path, pixels, transfer_function, white_nits):
    """Write the SDR `pixels` as 10-bit BT.2020, by the formulas of ITU-R BT.2100."""
    nits = white_nits * (pixels / 255) ** 2.4 @ BT709_TO_BT2020.T
    if transfer_function == ColorTrc.SMPTE2084:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        luminance = np.maximum(nits @ [0.2627, 0.6780, 0.0593], 1e-6)[..., None] / 1000
        light = nits / 1000 * luminance ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-6)) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), logarithmic)
    rgb_frame = av.VideoFrame.from_ndarray((signal.clip(0, 1) * 65535).astype(np.uint16), "rgb48le")
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, pix_fmt="yuv420p10le")
        codec = stream.codec_context
        codec.height, codec.width = pixels.shape[:2]
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer_function, ColorPrimaries.BT2020, 9
        for index in range(3):
            frame = rgb_frame.reformat(format="yuv420p10le", dst_colorspace=9, dst_color_range=1)
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("transfer_function", "white_nits"),
    [(ColorTrc.SMPTE2084, nits) for nits in (100, 203, 1000, 4000)]
    + [(ColorTrc.ARIB_STD_B67, nits) for nits in (203, 1000)],
)
def test_hdr_of_any_brightness_resembles_its_sdr_source(tmp_path, transfer_function, white_nits):
    pixels = make_view(0)
    path = write_hdr_video(tmp_path / "a.mkv", pixels, transfer_function, white_nits)
    for image in (*read_images_at(path, [0]), render_first_frame(path)):
        assert np.abs(np.asarray(image, float) - pixels).mean() < 15


def test_highlight_does_not_make_an_hdr_preview_flicker(tmp_path):
    dim_pixels = make_view(0) // 2
    highlighted_pixels = dim_pixels.copy()
    highlighted_pixels[:20] = 255
    frames = []
    for pixels in (dim_pixels, highlighted_pixels):
        with VideoReader(write_hdr_video(tmp_path / "a.mkv", pixels, ColorTrc.SMPTE2084, 200)) as video:
            frames.append(next(video.decode_frames()))

    def measure_luma(converter, frame):
        return converter.convert_frame(frame)[40 : VIEW_SIZE[1]].mean()

    converter = FrameConverter(VIEW_SIZE, FULL_FRAME_BOX)
    first_luma, second_luma = (measure_luma(converter, frame) for frame in frames)
    unsmoothed_luma = measure_luma(FrameConverter(VIEW_SIZE, FULL_FRAME_BOX), frames[1])
    assert abs(second_luma - first_luma) < abs(unsmoothed_luma - first_luma) / 4


def test_bright_hdr_keeps_its_flag(tmp_path):
    path = write_hdr_video(
        tmp_path / "a.mkv", make_pistol_frames(0.05, VIEW_SIZE)[0], ColorTrc.SMPTE2084, 4000
    )
    assert [label for label, *_ in screen_video(path, SourceType.TRAILER).features[FRAME_FLAGS_KEY]] == [
        "gun"
    ]


@pytest.mark.parametrize(
    ("profile", "compatibility_id", "expected_status"),
    [(5, 0, ScreeningStatus.PARTIAL), (8, 1, ScreeningStatus.WHOLE)],
)
def test_dolby_vision_without_a_base_layer_is_partial_and_gets_no_preview(
    tmp_path, profile, compatibility_id, expected_status
):
    path = write_video(tmp_path / "a.mp4", make_shot_frames(0, 0.2), codec="libx265")
    data = path.read_bytes()
    # Overwrite the optional bit rate box of the sample entry with a Dolby Vision configuration box.
    offset = data.rindex(b"btrt")
    record = struct.pack(">4sBBHB7x", b"dvcC", 1, 0, profile << 9 | 6 << 3 | 0b101, compatibility_id << 4)
    path.write_bytes(data[:offset] + record + data[offset + len(record) :])
    result = screen_video(path, SourceType.TRAILER)
    assert (result.status, "Dolby Vision" in result.problem) == (expected_status, profile == 5)
    if profile == 5:
        inputs = PreviewInputs(tuple(probe_video_parts([(0, path)])))
        scene = PreviewScene((SpeechPause(0, 0), SpeechPause(0.1, 0.1)))
        with VideoReaderPool() as readers, pytest.raises(UnreadableFileError, match="Dolby Vision"):
            analyse_scene(readers, scene, inputs, LIMIT_PRESETS["child"])
