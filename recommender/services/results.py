"""Store a source's screening result: its stills, dialogue and findings.

The cues of subtitles and transcripts are stored, so that a model update need not decode the film again.
"""

import io
import json
import zlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from django.db import transaction
from django.db.models import QuerySet
from PIL import Image, ImageOps

from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    MISSING_TOOL_FLAG,
    TRANSCRIPTION_SKIPPED_FLAG,
    UNREADABLE_FLAG,
    AttentionFrame,
    Cue,
    DialogueTrack,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.dialogue.versions import get_whisper_model_name, is_ocr_available
from classifiers.screening.dialogue import screen_track
from classifiers.screening.scene_dialogue import (
    VIDEO_SOURCE_TYPES,
    LocatedResult,
    attach_spoken_lines,
    list_video_cues,
)
from classifiers.screening.sources import get_track_version, requires_media_decoding
from recommender.catalogue.scores import lock_film, rescore_film
from recommender.models import Dialogue, Film, FindingRecord, Source, Still, Thumbnail
from recommender.models.sources import USABLE_STATUSES
from recommender.services.findings import is_same_finding, replace_findings

POSTER_SIZE = (400, 600)
ATTEMPT_FEATURE_KEYS = (TRANSCRIPTION_SKIPPED_FLAG, MISSING_TOOL_FLAG, UNREADABLE_FLAG)
"""The feature keys that describe the last screening attempt rather than the content."""


def store_stills(source: Source, stills: Iterable[AttentionFrame]) -> None:
    source.stills.all().delete()
    Still.objects.bulk_create(
        Still(source=source, time=still.time, weight=still.weight, jpeg=still.jpeg) for still in stills
    )


def load_cues(source: Source) -> list[Cue]:
    """Return the stored cues of `source`, regardless of language and completeness."""
    stored = Dialogue.objects.filter(source=source).first()
    return _deserialize_track(stored).cues if stored else []


def rescreen_stored_track(source: Source, runtime: float | None) -> ScreeningResult | None:
    """Screen the stored cues of `source` again. Returns None if the file itself must be read."""
    source_type, path = SourceType(source.source_type), Path(source.path)
    if (
        not requires_media_decoding(source_type, path)
        or not source.screened_version
        or not _is_same_file(source)
    ):
        return None
    stored = Dialogue.objects.filter(source=source).exclude(extractor_version="").first()
    # A stored transcript stays valid when Whisper is disabled.
    if stored and (
        stored.extractor_version == get_track_version(source_type)
        or (source_type == SourceType.SPEECH and not get_whisper_model_name())
    ):
        return screen_track(
            source_type, _deserialize_track(stored), path, runtime, (source.part_number, source.part_count)
        )
    return None


def store_dialogue_track(source: Source, result: ScreeningResult) -> None:
    """Store the dialogue track of `result` as compressed JSON, or delete the stored one if it has none."""
    if result.track is None:
        Dialogue.objects.filter(source=source).delete()
        return
    fields = vars(result.track) | {
        "cues": [(cue.start, cue.end, cue.text, cue.line_breaks) for cue in result.cues]
    }
    Dialogue.objects.update_or_create(
        source=source,
        defaults={
            "extractor_version": get_track_version(result.source_type),
            "track": zlib.compress(json.dumps(fields).encode()),
        },
    )


def invalidate_dialogue_track(source: Source) -> None:
    """If the file has changed, keep its stored cues but prevent them from being screened again."""
    if not _is_same_file(source):
        Dialogue.objects.filter(source=source).update(extractor_version="")


def _is_same_file(source: Source) -> bool:
    return source.fingerprint == source.screened_fingerprint


def _deserialize_track(stored: Dialogue) -> DialogueTrack:
    fields = json.loads(zlib.decompress(stored.track))
    return DialogueTrack(**fields | {"cues": [Cue(*cue) for cue in fields["cues"]]})


@transaction.atomic
def store_screening_result(source: Source, result: ScreeningResult, version: str) -> None:
    """Replace the findings of `source` with `result`'s, keep review decisions, and rescore the film."""
    runtime = lock_film(source.film_id).runtime
    current = Source.objects.filter(
        pk=source.pk,
        path=source.path,
        film=source.film_id,
        part_number=source.part_number,
        part_count=source.part_count,
    )
    if runtime != source.film.runtime or not current.exists():
        return  # A concurrent import changed the source or runtime, and has queued it again.
    if _is_degraded_result(source, result):
        problem = f"{result.problem}; its earlier findings are kept"
        attempt_features = {
            name: value for name, value in result.features.items() if name in ATTEMPT_FEATURE_KEYS
        }
        attempt_features |= {UNREADABLE_FLAG: 1.0} if result.status == ScreeningStatus.FAILED else {}
        current.update(
            screened_fingerprint=source.fingerprint,
            screened_version=version,
            status=ScreeningStatus.PARTIAL,
            problem=problem,
            features={
                name: value for name, value in source.features.items() if name not in ATTEMPT_FEATURE_KEYS
            }
            | attempt_features,
        )
        invalidate_dialogue_track(source)
        _invalidate_skipped_sources(source)
        rescore_film(source.film_id)
        return
    replace_findings(source, result)
    store_dialogue_track(source, result)
    store_stills(source, result.attention_frames)
    if source.source_type == SourceType.POSTER:
        Thumbnail.objects.filter(poster=source).delete()
        if result.is_usable:
            Thumbnail.objects.create(poster=source, jpeg=encode_poster(source.path))
    # Only these fields: an import may have seen a newer file since `source` was loaded.
    current.update(
        screened_fingerprint=source.fingerprint,
        screened_version=version,
        status=result.status,
        problem=result.problem,
        item_count=result.item_count,
        duration=result.duration,
        background_score=result.background_score,
        features=result.features,
    )
    if source.source_type in (*DIALOGUE_SOURCE_TYPES, *VIDEO_SOURCE_TYPES):
        _store_spoken_lines(source.film_id)
    _invalidate_skipped_sources(source)
    rescore_film(source.film_id)


def load_located_results(sources: Iterable[Source]) -> list[LocatedResult]:
    """Return what `scene_dialogue` reads of `sources`: usable tracks in full, and features' durations."""
    results = []
    for source in sources:
        if source.source_type in DIALOGUE_SOURCE_TYPES and source.status in USABLE_STATUSES:
            result = replace(source.to_screening_result(), track=DialogueTrack(load_cues(source)))
        elif source.source_type == SourceType.FEATURE and source.status:
            result = ScreeningResult(
                SourceType.FEATURE, ScreeningStatus(source.status), duration=source.duration
            )
        else:
            continue
        results.append((source.location, result))
    return results


def _store_spoken_lines(film_id: int) -> None:
    """Store the lines that are spoken in each scene finding of the film's videos."""
    scenes = FindingRecord.objects.filter(source__film=film_id, source__source_type__in=VIDEO_SOURCE_TYPES)
    if not (records := list(scenes.select_related("source").defer("source__features"))):
        return
    results = load_located_results(Source.objects.filter(film=film_id).exclude(fingerprint=""))
    cues = {video: list_video_cues(video, results) for video in {item.source.location for item in records}}
    changed_records = []
    for record in records:
        finding = record.to_finding()
        record.lines = attach_spoken_lines(finding, cues[record.source.location]).lines
        if record.lines != finding.lines:
            changed_records.append(record)
    FindingRecord.objects.bulk_update(changed_records, ["lines"])


def mark_source_skipped(source: Source, version: str) -> None:
    """Record that `source` need not be screened while the film's subtitles are unchanged."""
    problem = "it is not read while the film has whole subtitles"
    store_screening_result(
        source,
        ScreeningResult(
            SourceType(source.source_type),
            ScreeningStatus.ABSENT,
            problem,
            features={TRANSCRIPTION_SKIPPED_FLAG: 1.0},
        ),
        version,
    )


def retry_missing_tools(films: QuerySet[Film]) -> None:
    """Mark as stale the sources that lacked Whisper, or lacked Tesseract if it is now installed."""
    source_types = DIALOGUE_SOURCE_TYPES if is_ocr_available() else (SourceType.SPEECH,)
    blocked_sources = Source.objects.filter(
        film__in=films,
        source_type__in=source_types,
        status__in=(ScreeningStatus.FAILED, ScreeningStatus.PARTIAL),
    )
    blocked_sources.filter(features__has_key=MISSING_TOOL_FLAG).update(screened_version="")


def retire_source(source: Source) -> None:
    """Record that the file of `source` is gone. Its findings still count until they are dismissed."""
    _invalidate_skipped_sources(source)
    if not _has_findings(source) and not source.edits.exists() and not source.flashing_spans:
        source.delete()
        return
    source.status, source.problem = ScreeningStatus.PARTIAL, "the file is gone; its findings are kept"
    source.fingerprint = source.screened_version = ""
    source.features = {
        name: value for name, value in source.features.items() if name not in ATTEMPT_FEATURE_KEYS
    }
    source.save()


def _invalidate_skipped_sources(source: Source) -> None:
    """Mark as stale the sources that may have been skipped because `source` was complete subtitles."""
    if source.source_type == SourceType.SUBTITLES and source.status == ScreeningStatus.WHOLE:
        skipped_sources = Source.objects.filter(
            film=source.film_id, features__has_key=TRANSCRIPTION_SKIPPED_FLAG
        )
        skipped_sources.exclude(pk=source.pk).update(screened_version="")


def _is_degraded_result(source: Source, result: ScreeningResult) -> bool:
    """Return whether `result` is from a damaged file and adds nothing to the stored findings."""
    if result.status == ScreeningStatus.WHOLE or not _has_findings(source):
        return False
    stored = list(source.findings.all())
    are_all_stored = all(
        any(is_same_finding(record, finding) for record in stored) for finding in result.findings
    )
    return not result.is_usable or (are_all_stored and len(result.findings) < len(stored))


def _has_findings(source: Source) -> bool:
    is_usable = source.status in USABLE_STATUSES
    return source.findings.filter(**({} if is_usable else {"review_status": ReviewStatus.CONFIRMED})).exists()


def encode_poster(path: str | io.BytesIO) -> bytes:
    """Re-encode the poster as a JPEG thumbnail, so that the site never serves a library file directly."""
    with Image.open(path) as image:
        poster = ImageOps.exif_transpose(image).convert("RGB")
    poster.thumbnail(POSTER_SIZE)
    output = io.BytesIO()
    poster.save(output, "JPEG", quality=82)
    return output.getvalue()
