"""The versions and settings of subtitle extraction and transcription.

This module imports neither PyAV nor a model, so the web process can compute versions from it.
"""

import shutil

from classifiers.core.config import get_setting

SUBTITLE_LOGIC_REVISION = 2
"""Increment when a change to subtitle extraction or parsing would alter a file's cues."""
TESSERACT_COMMAND = "tesseract"

DEFAULT_WHISPER_MODEL = "openai/whisper-base"
WHISPER_SIZES = ("tiny", "base", "small", "medium")
TRANSCRIPTION_LOGIC_REVISION = 3
"""Increment when a code change would alter a transcript."""


def get_subtitle_extraction_version() -> str:
    """Return a version string that changes when the same subtitles would produce different cues."""
    return str(SUBTITLE_LOGIC_REVISION)


def is_ocr_available() -> bool:
    return shutil.which(TESSERACT_COMMAND) is not None


def get_whisper_model_name() -> str:
    """Return Whisper's hub id or directory, or an empty string if transcription is disabled."""
    name = get_setting("MATINEE_WHISPER") or DEFAULT_WHISPER_MODEL
    if name.lower() in ("off", "none", "no", "false", "0"):
        return ""
    return f"openai/whisper-{name.lower()}" if name.lower() in WHISPER_SIZES else name


def get_transcription_version() -> str:
    """Return a version string that changes when the same audio would produce a different transcript."""
    return f"{TRANSCRIPTION_LOGIC_REVISION} {get_whisper_model_name()}"
