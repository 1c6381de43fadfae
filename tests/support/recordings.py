"""Generate a short TV recording: a cartoon, an ident, then a weather map."""

import numpy as np
from PIL import Image, ImageDraw

from tests.support.videos import TEST_FRAME_RATE, TEST_FRAME_SIZE, make_shot_frames, write_video

BOUNDARY_SECONDS, RECORDING_SECONDS = 21, 42


def draw_channel_logo(text="ONE", size=(640, 360)):
    image = Image.new("RGB", (640, 360), (200, 30, 60))
    draw = ImageDraw.Draw(image)
    draw.ellipse((170, 60, 470, 300), fill=(20, 20, 90))
    draw.text((320, 180), text, "white", anchor="mm", font_size=130)
    return image.resize(size)


def repeat_image(image, seconds):
    """Return `image` as `seconds` of identical video frames."""
    return np.repeat(np.array(image.resize(TEST_FRAME_SIZE))[None], seconds * TEST_FRAME_RATE, axis=0)


def draw_weather_map():
    image = Image.new("RGB", (640, 360), (40, 90, 190))
    draw = ImageDraw.Draw(image)
    draw.polygon([(200, 60), (380, 80), (460, 200), (400, 330), (170, 310), (250, 200)], fill=(70, 160, 70))
    draw.text((20, 10), "WEATHER FORECAST", "white", font_size=44)
    for x, y, degrees in ((260, 110, 14), (350, 200, 17), (240, 270, 19)):
        draw.ellipse((x - 22, y - 22, x + 22, y + 22), fill="yellow")
        draw.text((x + 28, y - 20), f"{degrees}°", "white", font_size=36)
    return image


def write_tv_recording(path, **options):
    cartoon_shots = [make_shot_frames(view, 3) for view in (0, 1, 0, 2, 1, 0, 1)]
    frames = np.concatenate(
        [
            *cartoon_shots,
            repeat_image(draw_channel_logo(), 2),
            repeat_image(draw_weather_map(), RECORDING_SECONDS - BOUNDARY_SECONDS - 2),
        ]
    )
    return write_video(path, frames, **options)
