"""Remove noise from a frame with the fuzzy elliptic filter, which leaves a clean image unchanged.

Elliptic low-pass filters split the image into frequency bands. Each pixel of each band is retained to the
degree that the image is clean OR the pixel is on an edge. With memberships n (noisy) and e (edge) in 0-1:

    output = coarse + sum(band * (1 - n * (1 - e)))
"""

from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
from PIL import Image

ELLIPTIC_COEFFICIENTS = {
    (0.1, 30, 0.35): (0.34436664882867, 0.65435890288322, 0.13581533424173, 0.22282914100182),
    (0.1, 30, 0.12): (0.09663526447268, 0.11250956042566, -1.12228260485237, 0.43160346078186),
    (0.05, 25, 0.3): (0.34764150332402, 0.63360990452417, 0.11992230853499, 0.21664238513598),
    (0.05, 25, 0.14): (0.15550385021236, 0.19015455544386, -0.82252554821672, 0.32658104536254),
    (0.05, 25, 0.06): (0.07493550596604, -0.0222342183593, -1.46606911252412, 0.59444276134754),
}
"""(b0, b1, a1, a2) of `scipy.signal.ellip(2, ripple_db, stopband_db, cutoff)`, in which b2 equals b0."""

NOISE_STD_RANGE = (2.0, 4.0)
"""Noise levels, on the 0-255 scale, between which the "noisy" membership rises from 0 to 1."""
EDGE_ENERGY_RANGE = (1.3, 5.0)
"""Ratios of a band's local energy to the noise energy between which "edge" rises from 0 to 1."""
BAND_CUTOFFS = (0.3, 0.14, 0.06)
"""Band boundaries, as fractions of the Nyquist frequency."""
DENOISE_RIPPLE_DB = 0.05
DENOISE_STOPBAND_DB = 25
ENERGY_WINDOW_PIXELS = 5
"""Side of the square window over which the finest band's energy is averaged."""
NOISE_BLOCK_PIXELS = 16
NOISE_BLOCK_QUANTILE = 0.3
"""Noise is estimated from the block at this quantile of detail; higher blocks contain texture."""
UNCLIPPED_LUMA_RANGE = (12, 243)
"""Blocks with a mean outside this range are ignored, because their noise is clipped."""

# Luma and two chroma axes. The basis is orthonormal, so white noise has equal variance on each.
_RGB_TO_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(
    np.float32
)


def apply_low_pass(signal: np.ndarray, design: tuple[float, int, float], padding: int) -> np.ndarray:
    """Filter `signal` along its first axis, forwards and backwards so that there is no phase shift.

    `design` is (ripple_db, stopband_db, cutoff), a key of `ELLIPTIC_COEFFICIENTS`. Up to `padding` samples
    are reflected at each end, so that the transient decays.

    A test checks that this equals SciPy's `sosfiltfilt`. It is hand-written because importing `scipy.signal`
    costs each new process 15% more CPU time when it screens a 20-second clip (2.0 s on top of 13.6 s, one
    thread), and 2% for a 148-second trailer.
    """
    padding = min(len(signal) - 1, padding)
    padded = signal[np.pad(np.arange(len(signal)), padding, "reflect")]
    forward_pass = _filter_forwards(list(padded), *ELLIPTIC_COEFFICIENTS[design])
    return np.array(
        _filter_forwards(forward_pass[::-1], *ELLIPTIC_COEFFICIENTS[design])[::-1][
            padding : padding + len(signal)
        ]
    )


def _filter_forwards(signal: list[Any], b0: float, b1: float, a1: float, a2: float) -> list[Any]:
    """Apply the filter once, starting from its steady state for the first sample."""
    inputs = [signal[0]] * 2 + signal
    outputs = [signal[0] * (2 * b0 + b1) / (1 + a1 + a2)] * 2
    for second_previous, previous, value in zip(inputs, inputs[1:], signal, strict=False):
        outputs.append(b0 * (value + second_previous) + b1 * previous - a1 * outputs[-1] - a2 * outputs[-2])
    return outputs[2:]


def denoise_image(image: Image.Image) -> Image.Image:
    """Return the RGB `image` with its noise removed, or `image` itself if it is clean."""
    pixels = np.asarray(image)
    noise_std = estimate_noise_std(pixels)
    noise_membership = _compute_ramp_membership(np.array(noise_std, np.float32), *NOISE_STD_RANGE)
    if not noise_membership:
        return image
    height, width, _ = pixels.shape
    finer_planes = planes = np.tensordot(_RGB_TO_OPPONENT, pixels.astype(np.float32), (1, 2))
    removed_noise = np.zeros_like(planes)
    for index, (cutoff, energy_fraction) in enumerate(
        zip(BAND_CUTOFFS, _compute_band_energy_fractions(), strict=True)
    ):
        coarser_planes = (
            _build_low_pass_matrix(height, cutoff) @ planes @ _build_low_pass_matrix(width, cutoff).T
        )
        band = finer_planes - coarser_planes
        window_size = ENERGY_WINDOW_PIXELS + 2 * index
        edge_membership = _compute_ramp_membership(
            _compute_local_mean(band**2, window_size) / (energy_fraction * noise_std**2), *EDGE_ENERGY_RANGE
        )
        removed_noise += noise_membership * (1 - edge_membership) * band
        finer_planes = coarser_planes
    denoised = np.tensordot(planes - removed_noise, _RGB_TO_OPPONENT, (0, 0))
    return Image.fromarray(denoised.round().clip(0, 255).astype(np.uint8))


def estimate_noise_std(pixels: np.ndarray) -> float:
    """Estimate the standard deviation of the white noise in `pixels`, shape (height, width, 3)."""
    row_count, column_count = pixels.shape[0] // NOISE_BLOCK_PIXELS, pixels.shape[1] // NOISE_BLOCK_PIXELS
    green = pixels[: row_count * NOISE_BLOCK_PIXELS, : column_count * NOISE_BLOCK_PIXELS, 1].astype(
        np.float32
    )
    blocks = (
        green.reshape(row_count, NOISE_BLOCK_PIXELS, column_count, NOISE_BLOCK_PIXELS)
        .swapaxes(1, 2)
        .reshape(-1, NOISE_BLOCK_PIXELS, NOISE_BLOCK_PIXELS)
    )
    brightness = blocks.mean(axis=(1, 2))
    blocks = blocks[(brightness > UNCLIPPED_LUMA_RANGE[0]) & (brightness < UNCLIPPED_LUMA_RANGE[1])]
    if not len(blocks):
        return 0.0
    # The diagonal Haar coefficients contain little image structure, but the full variance of white noise.
    detail = (blocks[:, ::2, ::2] - blocks[:, 1::2, ::2] - blocks[:, ::2, 1::2] + blocks[:, 1::2, 1::2]) / 2
    return float(np.quantile(np.sqrt((detail**2).mean(axis=(1, 2))), NOISE_BLOCK_QUANTILE))


def _compute_local_mean(planes: np.ndarray, window_size: int) -> np.ndarray:
    """Box-filter `planes`, shape (planes, height, width), with a square of side `window_size`."""
    _, height, width = planes.shape
    padded = np.pad(planes, ((0, 0), (window_size // 2,) * 2, (window_size // 2,) * 2), "symmetric")
    vertical_sums = reduce(np.add, (padded[:, shift : shift + height] for shift in range(window_size)))
    return (
        reduce(np.add, (vertical_sums[:, :, shift : shift + width] for shift in range(window_size)))
        / window_size**2
    )


def _compute_ramp_membership(value: np.ndarray, start: float, end: float) -> np.ndarray:
    return np.clip((value - start) / (end - start), 0, 1)


@lru_cache(maxsize=48)
def _build_low_pass_matrix(length: int, cutoff: float) -> np.ndarray:
    """Return the zero-phase filter, which does not shift edges, as a (length, length) matrix."""
    matrix = apply_low_pass(
        np.eye(length), (DENOISE_RIPPLE_DB, DENOISE_STOPBAND_DB, cutoff), 2 * NOISE_BLOCK_PIXELS
    )
    # The tails would be denormal in float32, which slows every matrix product.
    matrix[np.abs(matrix) < 1e-7] = 0
    return (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def _compute_band_energy_fractions() -> list[float]:
    """Return the fraction of white noise's energy that falls in each band."""
    length = 129
    impulse_responses = [
        np.eye(length)[length // 2],
        *(_build_low_pass_matrix(length, cutoff)[length // 2] for cutoff in BAND_CUTOFFS),
    ]
    kernels = np.array([np.outer(line, line) for line in impulse_responses])
    return (np.diff(kernels, axis=0) ** 2).sum(axis=(1, 2)).tolist()
