"""Decode bitmap subtitles (Blu-ray, DVD and DVB), and recognise their text with Tesseract."""

import io
import os
import re
import subprocess
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.subtitles.stream import SubtitleStream
from PIL import Image, ImageOps

from classifiers.core.concurrency import map_with_checkpoint
from classifiers.core.errors import MissingToolError, UnreadableFileError
from classifiers.core.types import Cue, DialogueTrack
from classifiers.dialogue.formats import strip_markup
from classifiers.dialogue.versions import TESSERACT_COMMAND
from classifiers.text.language import FOREIGN_TRACK_FRACTION, compute_foreign_fraction
from classifiers.text.profanity import fix_ocr_errors

PGS_CODEC = "pgssub"
"""Presentation Graphic Stream, the subtitle format of Blu-ray."""
BITMAP_SUBTITLE_CODECS = (PGS_CODEC, "dvdsub", "dvbsub", "xsub")
PALETTE_SEGMENT = 0x14
COMPOSITION_SEGMENT = 0x16
PALETTE_RESET_STATES = 0xC0
"""The PGS composition states that discard earlier palettes."""
MAX_DISPLAY_SECONDS = 10.0
"""The duration of a bitmap that no later packet clears."""
OCR_MARGIN_PIXELS = 10
"""Tesseract misses letters that touch the image edge."""
MIN_FILL_COLOUR_FRACTION = 0.02
"""A colour with a smaller fraction of the text pixels cannot be the fill colour."""
MAX_BITMAP_PIXELS = 4096 * 2304

OCR_BATCH_SIZE = 40
"""Bitmaps per Tesseract process, which takes 0.1 s to start."""
OCR_TIMEOUT_SECONDS = 600
MIN_WORD_CONFIDENCE = 70
"""Tesseract's confidence in a word, 0-100, under which it is often wrong."""
MAX_LOW_CONFIDENCE_FRACTION = 0.05
"""The fraction of a track's words that may be below `MIN_WORD_CONFIDENCE`."""
ILLEGIBLE_FRACTION = 0.6
"""Above this fraction of low-confidence words, the bitmaps are in another script or hold no text."""
ASSUMED_WORDS_PER_BITMAP = 6
"""A bitmap without recognised text counts as this many words of zero confidence."""
MISREAD_CAPITAL_I = re.compile(r"(?<![\w|])[|](?![|])")
TESSERACT_INSTALL_HINT = "install Tesseract with its English data (on Debian, `apt install tesseract-ocr`)"
NON_ENGLISH_OCR_TRACK = DialogueTrack([], "OCR finds no English in its pictures", foreign=1.0)

OcrResult = tuple[str, list[float]]
"""A bitmap's text, and the confidence of each word, 0-100."""


@dataclass
class SubtitleBitmap:
    """One displayed subtitle image, with its start and end in seconds."""

    start: float
    end: float
    shape: tuple[int, ...]
    compressed_indexes: bytes
    """The palette index of each pixel, zlib-compressed, since a film has thousands of bitmaps."""
    palette_luma: np.ndarray | None
    """The brightness of each palette index over black, shape (256,), or None if it is unknown."""

    def render_image(self) -> Image.Image:
        """Return a greyscale image of dark text on white, cropped and padded for OCR."""
        palette_indexes = np.frombuffer(zlib.decompress(self.compressed_indexes), np.uint8).reshape(
            self.shape
        )
        intensity = (
            _estimate_palette_luma(palette_indexes) if self.palette_luma is None else self.palette_luma
        )[palette_indexes]
        image = Image.fromarray((255 * intensity / max(intensity.max(), 1e-6)).astype(np.uint8))
        return ImageOps.expand(ImageOps.invert(image.crop(image.getbbox())), OCR_MARGIN_PIXELS, 255)


class BitmapTrack:
    """The bitmaps of one stream in time order, and the number of packets that could not be decoded."""

    def __init__(self, stream: SubtitleStream, packets: Iterable[av.Packet], start_offset: float) -> None:
        self.bitmaps: list[SubtitleBitmap] = []
        self.lost_packet_count = 0
        palette_luma = np.zeros(256, np.float32) if stream.cctx.name == PGS_CODEC else None
        for packet in packets:
            try:
                subtitle = stream.cctx.decode2(packet)
                palette_luma = (
                    None if palette_luma is None else _apply_pgs_palettes(palette_luma, bytes(packet))
                )
            except av.FFmpegError, ValueError:
                self.lost_packet_count += 1
                continue
            if subtitle is not None:
                time = (packet.pts or 0) * float(packet.time_base) - start_offset
                start = max(time + subtitle.start_display_time / 1000, 0)
                end = time + min(subtitle.end_display_time / 1000 or MAX_DISPLAY_SECONDS, MAX_DISPLAY_SECONDS)
                self._append_bitmap(
                    round(start, 3), round(max(start, end), 3), _stack_regions(subtitle), palette_luma
                )

    def _append_bitmap(
        self, start: float, end: float, palette_indexes: np.ndarray | None, palette_luma: np.ndarray | None
    ) -> None:
        previous_bitmap = self.bitmaps[-1] if self.bitmaps else None
        compressed = b"" if palette_indexes is None else zlib.compress(palette_indexes.tobytes(), 1)
        if (
            previous_bitmap
            and previous_bitmap.end >= start
            and previous_bitmap.compressed_indexes == compressed
        ):
            # A fade repeats one bitmap. Keep its brightest palette.
            previous_bitmap.end = end
            if (
                palette_luma is not None
                and previous_bitmap.palette_luma is not None
                and palette_luma.sum() > previous_bitmap.palette_luma.sum()
            ):
                previous_bitmap.palette_luma = palette_luma
            return
        if previous_bitmap:
            previous_bitmap.end = max(previous_bitmap.start, min(previous_bitmap.end, start))
        if palette_indexes is not None:
            self.bitmaps.append(SubtitleBitmap(start, end, palette_indexes.shape, compressed, palette_luma))


def _stack_regions(subtitle: Iterable) -> np.ndarray | None:
    """Return the palette indexes of all regions displayed together, stacked vertically."""
    regions = [
        np.frombuffer(rect.planes[0], np.uint8)[: rect.height * rect.width].reshape(rect.height, rect.width)
        for rect in sorted(subtitle, key=lambda rect: (rect.y, rect.x))
        if 0 < rect.height * rect.width <= MAX_BITMAP_PIXELS
    ]
    if not regions:
        return None
    width = max(region.shape[1] for region in regions)
    background_index = _find_background_index(regions[0])
    return np.vstack(
        [
            np.pad(
                region,
                ((0, OCR_MARGIN_PIXELS), (0, width - region.shape[1])),
                constant_values=background_index,
            )
            for region in regions
        ]
    )


def _find_background_index(palette_indexes: np.ndarray) -> int:
    """Return the most frequent border index. Corners weigh most, because capitals can fill an edge."""
    edge = np.concatenate(
        [palette_indexes[0], palette_indexes[-1], palette_indexes[:, 0], palette_indexes[:, -1]]
    )
    corners = palette_indexes[[0, 0, -1, -1], [0, -1, 0, -1]]
    return int(np.bincount(np.concatenate([edge, corners.repeat(len(edge) // 2)])).argmax())


def _apply_pgs_palettes(palette_luma: np.ndarray, segments: bytes) -> np.ndarray:
    """Return `palette_luma` updated with the palettes in a PGS packet, which PyAV does not expose."""
    for segment_type, body in _split_pgs_segments(segments):
        if segment_type == COMPOSITION_SEGMENT and int.from_bytes(body[7:8]) & PALETTE_RESET_STATES:
            palette_luma = np.zeros_like(palette_luma)
        elif segment_type == PALETTE_SEGMENT:
            entry_index, luma, _, _, alpha = np.frombuffer(body[2:], np.uint8).reshape(-1, 5).T
            palette_luma = palette_luma.copy()
            palette_luma[entry_index] = np.maximum(luma.astype(np.float32) - 16, 0) * alpha
    return palette_luma


def _split_pgs_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data):
        end = offset + 3 + int.from_bytes(data[offset + 1 : offset + 3])
        if end > len(data):
            raise ValueError("a PGS segment is truncated")
        yield data[offset], data[offset + 3 : end]
        offset = end


def _estimate_palette_luma(palette_indexes: np.ndarray) -> np.ndarray:
    """Estimate each palette index's brightness from its mean distance to the background.

    The outline is nearest, then antialiasing, then the fill. A DVD stores its palette in files that a rip
    omits, so the decoded palette is unreliable.
    """
    from scipy.ndimage import distance_transform_cdt

    text_mask = palette_indexes != _find_background_index(palette_indexes)
    depth = distance_transform_cdt(np.pad(text_mask, 1), "taxicab")[1:-1, 1:-1]
    counts = np.bincount(palette_indexes[text_mask], minlength=256)
    mean_depth = np.bincount(palette_indexes[text_mask], depth[text_mask], 256) / np.maximum(counts, 1)
    common_depths = mean_depth[counts >= max(MIN_FILL_COLOUR_FRACTION * counts.sum(), 1)]
    if len(common_depths) < 2:
        return (counts > 0).astype(float)
    return np.clip((mean_depth - common_depths.min()) / max(np.ptp(common_depths), 1e-6), 0, 1)


def recognise_bitmap_track(
    bitmap_track: BitmapTrack,
    on_progress: Callable[[float], None],
    checkpoint_directory: Path | None,
    checkpoint_name: str,
) -> DialogueTrack:
    """Run OCR on `bitmap_track`. If a sample of one batch is not English, return a track without cues."""
    bitmaps = bitmap_track.bitmaps
    if len(bitmaps) > OCR_BATCH_SIZE:
        sample = [bitmaps[index] for index in np.linspace(0, len(bitmaps) - 1, OCR_BATCH_SIZE, dtype=int)]
        if _is_not_english(_recognise_batch(sample)):
            return NON_ENGLISH_OCR_TRACK
    ocr_results: list[OcrResult] = []
    batches = (bitmaps[start : start + OCR_BATCH_SIZE] for start in range(0, len(bitmaps), OCR_BATCH_SIZE))
    with closing(
        map_with_checkpoint(_recognise_batch, batches, checkpoint_directory, checkpoint_name)
    ) as results:
        for batch in results:
            ocr_results += batch
            on_progress(len(ocr_results) / len(bitmaps))
    if ocr_results and _is_not_english(ocr_results):
        return NON_ENGLISH_OCR_TRACK
    cues = [
        Cue(bitmap.start, bitmap.end, text)
        for bitmap, (text, _) in zip(bitmaps, ocr_results, strict=True)
        if text
    ]
    if (
        low_confidence_fraction := compute_low_confidence_fraction(ocr_results)
    ) > MAX_LOW_CONFIDENCE_FRACTION:
        return DialogueTrack(
            cues, f"OCR is unsure of {low_confidence_fraction:.0%} of the words in its pictures"
        )
    return DialogueTrack(
        cues, "some of its pictures are damaged or cut short" if bitmap_track.lost_packet_count else ""
    )


def compute_low_confidence_fraction(ocr_results: Sequence[OcrResult]) -> float:
    """Return the fraction of the words in `ocr_results` that are below `MIN_WORD_CONFIDENCE`."""
    confidences = [
        confidence
        for _, word_confidences in ocr_results
        for confidence in word_confidences or [0] * ASSUMED_WORDS_PER_BITMAP
    ]
    return sum(confidence < MIN_WORD_CONFIDENCE for confidence in confidences) / max(len(confidences), 1)


def _is_not_english(ocr_results: Sequence[OcrResult]) -> bool:
    return (
        compute_low_confidence_fraction(ocr_results) > ILLEGIBLE_FRACTION
        or compute_foreign_fraction([text for text, _ in ocr_results]) >= FOREIGN_TRACK_FRACTION
    )


def _recognise_batch(bitmaps: Sequence[SubtitleBitmap]) -> list[OcrResult]:
    first_image, *other_images = (bitmap.render_image() for bitmap in bitmaps)
    tiff_buffer = io.BytesIO()
    first_image.save(tiff_buffer, "TIFF", save_all=True, append_images=other_images)
    words_by_page: list[list[tuple[str, float]]] = [[] for _ in bitmaps]
    for row in _run_tesseract(tiff_buffer.getvalue()).split("\n")[1:]:
        cells = row.split("\t")
        if cells[-1].strip():
            words_by_page[int(cells[1]) - 1].append((cells[-1], float(cells[-2])))
    return [
        (
            strip_markup(
                fix_ocr_errors(MISREAD_CAPITAL_I.sub("I", " ".join(word for word, _ in page_words)))
            ),
            # Single characters (a dash, a music note, "I") always have low confidence, so ignore them.
            [confidence for word, confidence in page_words if len(word) > 1] or [100.0] * bool(page_words),
        )
        for page_words in words_by_page
    ]


def _run_tesseract(tiff: bytes) -> str:
    """Return TSV with one row per word. Column 1 is the page; the last two are confidence and text."""
    command = [TESSERACT_COMMAND, "stdin", "stdout", "-l", "eng", "--psm", "6", "--dpi", "150"]
    settings = ["-c", "tessedit_create_tsv=1", "-c", "tessedit_do_invert=0"]
    try:
        process = subprocess.run(
            command + settings,
            input=tiff,
            capture_output=True,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},
            timeout=OCR_TIMEOUT_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise MissingToolError(
            f"its subtitles are pictures; to have them read, {TESSERACT_INSTALL_HINT}"
        ) from None
    except subprocess.TimeoutExpired:
        raise UnreadableFileError(
            f"OCR took over {OCR_TIMEOUT_SECONDS} s for {OCR_BATCH_SIZE} pictures"
        ) from None
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise MissingToolError(f"Tesseract failed ({cause or process.returncode}); {TESSERACT_INSTALL_HINT}")
    return process.stdout.decode(errors="replace")
