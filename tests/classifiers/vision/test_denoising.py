import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from classifiers.media.images import FULL_FRAME_BOX, crop_borders, find_content_box
from classifiers.vision.denoising import denoise_image, estimate_noise_std
from classifiers.vision.keyframes import preprocess_image
from tests.support.videos import load_sample_image


def add_noise(pixels, noise_std):
    noise = np.random.default_rng(0).normal(0, noise_std, np.shape(pixels))
    return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def compute_mse(image, pixels):
    return np.mean((np.asarray(image, float) - pixels) ** 2)


def test_clean_image_is_unchanged():
    assert compute_mse(denoise_image(load_sample_image()), np.asarray(load_sample_image())) == 0


@pytest.mark.parametrize("noise_std", [10, 25])
def test_noise_is_estimated_and_mse_is_halved(noise_std):
    clean = np.asarray(load_sample_image())
    noisy = add_noise(clean, noise_std)
    assert estimate_noise_std(np.asarray(noisy)) == pytest.approx(noise_std, rel=0.15)
    assert compute_mse(denoise_image(noisy), clean) < compute_mse(noisy, clean) / 2


def test_edges_stay_sharp_while_flat_regions_are_smoothed():
    step = np.full((96, 96, 3), 60)
    step[:, 48:] = 190
    denoised = np.asarray(denoise_image(add_noise(step, 10)), float)
    assert denoised[:, 48].mean() - denoised[:, 47].mean() > 120
    assert denoised[:, :24].std() < 3


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    width=st.integers(1, 70),
    height=st.integers(1, 70),
    grey=st.integers(0, 255),
    noise_std=st.integers(0, 60),
)
def test_any_image_can_be_preprocessed(width, height, grey, noise_std):
    image = add_noise(np.full((height, width, 3), grey), noise_std)
    assert np.mean(denoise_image(image)) == pytest.approx(np.mean(image), abs=2)
    assert preprocess_image(image).shape == (224, 224, 3)


@pytest.mark.parametrize("borders", [(0, 0), (0, 45), (80, 0), (120, 90)])
def test_borders_are_cropped_exactly(borders):
    assert (
        compute_mse(
            crop_borders(ImageOps.expand(load_sample_image(), borders)), np.asarray(load_sample_image())
        )
        == 0
    )


def test_one_sided_or_uniform_darkness_is_not_a_border():
    assert find_content_box(ImageOps.expand(load_sample_image(), (200, 0, 0, 0))) == FULL_FRAME_BOX
    assert find_content_box(Image.new("RGB", (64, 36))) == FULL_FRAME_BOX
