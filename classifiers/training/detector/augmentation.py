"""Make photographs resemble trailer frames: wide, dark and compressed, with small objects in a busy scene.

The encoder is frozen and slow, so each composite is planned first, and rendered only if it is not cached.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

from classifiers.core.types import Box
from classifiers.training.detector.image_sets import AnnotatedImage, LabelledBoxes, compute_box_area
from classifiers.vision.config import ENCODER_INPUT_SIZE
from classifiers.vision.encoder import resize_for_encoder

OBJECT_SIZE_RANGES = {"gun": (0.14, 0.45), "blade": (0.16, 0.45), "fire": (0.2, 0.75)}
"""The range of the largest box's side, as a fraction of the frame's side."""
PANEL_WIDTH_RANGE = (0.25, 1.8)
"""The range of a source image's width, as a fraction of the frame's width."""
VERTICAL_STRETCH_RANGE = (1.05, 1.8)
"""How much taller objects look after a wide frame is resized to the encoder's square input."""
PORTRAIT_STRETCH_FACTOR = 1.9
"""An additional vertical stretch for posters."""
TWO_PANEL_PROBABILITY = 0.45
MIN_VISIBLE_FRACTION = 0.35
"""A box with a smaller fraction of its area inside the panel's slot is discarded."""
TRAILER_WIDTHS_PIXELS = (224, 256, 256, 420)
"""The widths to which a frame is downscaled at random. Some trailers are 256 pixels wide."""
WIDESCREEN_ASPECT_RATIO = 2.2
MIN_BACKDROP_LUMA = 232
"""A pixel whose RGB values all reach this (0-255) is treated as a white studio backdrop."""
FEATHER_RADIUS_PIXELS = 5
TITLE_CARD_TEXTS = (
    *("BLADE", "KNIVES OUT", "THE SWORD", "DAGGER", "MACHETE", "PISTOL", "THE RIFLE", "TOP GUN", "REVOLVER"),
    *("FLAMES", "INFERNO", "BURNING", "COMING SOON", "IN CINEMAS", "FROM THE DIRECTOR", "ONE LAST TIME"),
)
"""The encoder recognises text, so the detector must learn that an object's name is not the object."""
TITLE_CARD_SIZE = (640, 360)


@dataclass(frozen=True)
class CompositePanel:
    """One source image and its position in a composite."""

    image: AnnotatedImage
    is_flipped: bool
    extent: Box
    """The position of the entire image, in fractions of the frame; it may extend past the frame."""
    slot: Box
    """The region of the frame to which the image is clipped."""

    @property
    def objects(self) -> LabelledBoxes:
        """The sufficiently visible boxes, clipped, in fractions of the frame."""
        left, top, right, bottom = self.extent
        visible_objects = []
        for label, box in _flip_boxes(self.image.objects, self.is_flipped):
            frame_corners = np.reshape(box, (2, 2)) * (right - left, bottom - top) + (left, top)
            visible_corners = frame_corners.clip(self.slot[:2], self.slot[2:])
            if (
                np.diff(visible_corners, axis=0).prod()
                >= MIN_VISIBLE_FRACTION * np.diff(frame_corners, axis=0).prod()
            ):
                visible_objects.append((label, tuple(visible_corners.ravel().tolist())))
        return tuple(visible_objects)


@dataclass(frozen=True)
class CompositeImage:
    """The plan of one synthetic training frame."""

    panels: tuple[CompositePanel, ...]
    seed: int
    """Determines the background and the degradation."""

    @property
    def objects(self) -> LabelledBoxes:
        return tuple(labelled_box for panel in self.panels for labelled_box in panel.objects)

    @property
    def cache_key(self) -> str:
        return repr([self.seed, *((panel.image.path.name, panel.extent) for panel in self.panels)])


def plan_composites(
    images: Sequence[AnnotatedImage], sampling_weights: np.ndarray, count: int, seed: int
) -> list[CompositeImage]:
    """Plan `count` composites, each of one or two `images` sampled in proportion to `sampling_weights`."""
    rng = np.random.default_rng(seed)
    composites = []
    for image_indexes in rng.choice(len(images), (count, 2), p=sampling_weights / sampling_weights.sum()):
        split_x = rng.uniform(0.4, 0.6)
        halves = [(0.0, 0.0, split_x, 1.0), (split_x, 0.0, 1.0, 1.0)]
        slots = halves if rng.random() < TWO_PANEL_PROBABILITY else [(0.0, 0.0, 1.0, 1.0)]
        panels = (
            _place_panel(images[index], slot, rng)
            for index, slot in zip(image_indexes.tolist(), slots, strict=False)
        )
        composites.append(CompositeImage(tuple(panels), int(rng.integers(2**31))))
    return composites


def render_composite(composite: CompositeImage, backgrounds: Sequence[np.ndarray]) -> np.ndarray:
    """Render `composite` on a random one of `backgrounds`. Images are in the encoder's input format."""
    rng = np.random.default_rng(composite.seed)
    frame = Image.fromarray(backgrounds[int(rng.integers(len(backgrounds)))])
    for panel in composite.panels:
        _paste_panel(frame, panel)
    return degrade_image(frame, rng, allow_dimming=all(label != "fire" for label, _ in composite.objects))


def render_title_card(seed: int) -> np.ndarray:
    """Return one of `TITLE_CARD_TEXTS` in a random size and colour on a dark frame, as an encoder input."""
    rng = np.random.default_rng(seed)
    card = Image.new("RGB", TITLE_CARD_SIZE, tuple(rng.integers(0, 25, 3).tolist()))
    ImageDraw.Draw(card).text(
        (TITLE_CARD_SIZE[0] / 2, TITLE_CARD_SIZE[1] * rng.uniform(0.35, 0.65)),
        TITLE_CARD_TEXTS[seed % len(TITLE_CARD_TEXTS)],
        tuple(rng.integers((170, 60, 0), 256).tolist()),
        ImageFont.load_default(rng.uniform(35, 110)),
        anchor="mm",
        stroke_width=int(rng.integers(3)),
    )
    return resize_for_encoder(card)


def degrade_image(frame: Image.Image, rng: np.random.Generator, *, allow_dimming: bool) -> np.ndarray:
    """Return `frame` as an encoder input, with random colour grading and JPEG artefacts.

    Pass `allow_dimming=False` for a frame that contains flames, which must stay bright.
    """
    frame = ImageEnhance.Color(frame).enhance(rng.uniform(0.55, 1.15))
    gains = rng.uniform(0.45 if allow_dimming else 0.9, 1.0) * rng.uniform(0.85, 1.1, 3)
    curves = 255 * gains[:, None] * np.linspace(0, 1, 256) ** rng.uniform(0.9, 1.7)
    frame = frame.point(curves.clip(0, 255).astype(int).ravel().tolist())
    width = int(rng.choice(TRAILER_WIDTHS_PIXELS))
    buffer = io.BytesIO()
    frame.resize((width, round(width / WIDESCREEN_ASPECT_RATIO))).save(
        buffer, "JPEG", quality=int(rng.integers(30, 90))
    )
    return resize_for_encoder(Image.open(buffer))


def _place_panel(image: AnnotatedImage, slot: Box, rng: np.random.Generator) -> CompositePanel:
    is_flipped = bool(rng.integers(2))
    vertical_stretch = rng.uniform(*VERTICAL_STRETCH_RANGE) * (
        PORTRAIT_STRETCH_FACTOR if image.is_portrait else 1
    )
    slot_corners = np.reshape(slot, (2, 2))
    if image.objects:
        label, box = max(
            _flip_boxes(image.objects, is_flipped), key=lambda labelled_box: compute_box_area(labelled_box[1])
        )
        width = float(
            np.exp(rng.uniform(*np.log(OBJECT_SIZE_RANGES[label])))
            / np.sqrt(compute_box_area(box) * vertical_stretch)
        )
    else:
        x, y = rng.uniform(0.2, 0.7, 2)
        box = (x, y, x + 0.1, y + 0.1)
        width = rng.uniform(0.4, 1.6)
    corners = np.reshape(box, (2, 2))
    size = np.clip(width, *PANEL_WIDTH_RANGE) * np.array([1, vertical_stretch])
    size = np.minimum(size, np.diff(slot_corners, axis=0)[0] / np.diff(corners, axis=0)[0])
    # Cover as much of the slot as possible, then shift the image until its largest box is inside.
    first_origin, last_origin = slot_corners[0], slot_corners[1] - size
    origin = first_origin + rng.random(2) * (last_origin - first_origin)
    origin = origin.clip(slot_corners[0] - corners[0] * size, slot_corners[1] - corners[1] * size)
    left, top, right, bottom = (
        np.rint(np.r_[origin, origin + size] * ENCODER_INPUT_SIZE) / ENCODER_INPUT_SIZE
    ).tolist()
    return CompositePanel(image, is_flipped, (left, top, right, bottom), slot)


def _paste_panel(frame: Image.Image, panel: CompositePanel) -> None:
    left, top, right, bottom = (round(edge * ENCODER_INPUT_SIZE) for edge in panel.extent)
    with Image.open(panel.image.path) as source_image:
        image = source_image.convert("RGB").resize((right - left, bottom - top))
    image = ImageOps.mirror(image) if panel.is_flipped else image
    is_foreground = np.asarray(image).min(axis=2) < MIN_BACKDROP_LUMA
    if np.r_[is_foreground[0], is_foreground[:, 0], is_foreground[:, -1]].mean() < 0.25:
        # Mask out a white studio backdrop, so that the subject appears directly on the background.
        mask = Image.fromarray(is_foreground).convert("L").filter(ImageFilter.MinFilter(3))
    else:
        mask = ImageOps.expand(Image.new("L", np.subtract(image.size, 2).tolist(), 255), 1)
        mask = mask.filter(ImageFilter.BoxBlur(FEATHER_RADIUS_PIXELS)).point(
            lambda value: max(0, 2 * value - 255)
        )
    layer = frame.copy()
    layer.paste(image, (left, top), mask)
    x0, y0, x1, y1 = (round(edge * ENCODER_INPUT_SIZE) for edge in panel.slot)
    frame.paste(layer.crop((x0, y0, x1, y1)), (x0, y0))


def _flip_boxes(objects: LabelledBoxes, is_flipped: bool) -> LabelledBoxes:
    return (
        tuple((label, (1 - x1, y0, 1 - x0, y1)) for label, (x0, y0, x1, y1) in objects)
        if is_flipped
        else objects
    )
