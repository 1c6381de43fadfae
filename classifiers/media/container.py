"""Open a video container within the size limits, and select the streams that a player would play.

The `check_` functions raise `UnreadableFileError` above a limit that no real film reaches. Stream tags are
often missing or wrong, so they only sort or exclude streams.
"""

import re
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from classifiers.core.errors import UnreadableFileError

MAX_VIDEO_GIGABYTES = 500
"""An Ultra HD Blu-ray holds 100 GB."""
MAX_FRAME_SIZE = (8192, 4608)
"""8K. The limit applies to the pixel count, so portrait frames are allowed."""
MAX_VIDEO_HOURS = 16

ENGLISH_RANK = 0
UNTAGGED_RANK = 1
FOREIGN_RANK = 2
_ENGLISH_TAG = re.compile(r"en(g|glish|[-_]\w+)?", re.I)
_UNDEFINED_LANGUAGE_TAGS = ("", "und", "unk", "mul", "mis")
_CREW_ROLE_PATTERN = (
    r"(?:directors?|cast|crew|writers?|screenwriters?|producers?|filmmakers?|actors?|actress|editor"
    r"|composer|cinematographer|historians?|critics?)"
)
_COMMENTARY_TITLE = re.compile(
    rf"comment|comentario|comentário|\bcomm\b|trivia|komm?entar|комментар"
    rf"|\b{_CREW_ROLE_PATTERN} ?(?:and|&|\+|,|/|with) ?(?:the )?{_CREW_ROLE_PATTERN}\b"
    rf"|\b(?:with|featuring) (?:the |film )?{_CREW_ROLE_PATTERN}\b"
    rf"|^(?:english\W+)?(?:film )?{_CREW_ROLE_PATTERN}\b(?!['’]?s?[ ._](?:cut|edition|version)| away)",
    re.I,
)
_NEGATED_LABEL = re.compile(
    r"\b(?:no|non|not|without|w/o|sans|ohne)[- ](?:(?:audio|director['’]?s?)[- ])?"
    r"(?:comm|komm|descri|AD\b)\w*"
    r"|\b(?:comment|descri)\w*[- ](?:free|removed|off)\b",
    re.I,
)
_DESCRIPTION_TITLE = re.compile(
    r"descri|visually impaired|hörfilm|\bAD\b|\bDVS\b|isolated|(music|score) only", re.I
)
_FORCED_TITLE = re.compile(r"(?<!non[- ])(?<!not )\bforced|foreign|\bsigns\b", re.I)
_CAPTIONS_TITLE = re.compile(r"\b(SDH|CC|HI|HoH)\b|hearing", re.I)

IMAGE_CODECS = ("mjpeg", "png", "bmp", "gif", "webp", "tiff")

# Only self-contained formats: a playlist (concat, HLS, DASH) would make FFmpeg open other files and URLs.
# Audio formats are allowed so that they are rejected with an accurate message.
CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,rm,mxf,wtv,dv,nut,ivf,mp3,aac,wav,flac"
PREVIEW_TAG = "Matinee preview"
"""The comment tag of generated previews, which must never be mistaken for the film's trailer."""

_ERRORS_BY_SIGNATURE = {
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": "it is a web page, not a video",
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat)": "it is a playlist, not a video",
    rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP": "it is a picture, not a video",
    rb"(?s)....ftyp": "its index is missing or damaged, as when a download is cut short",
}


def check_video_file_size(byte_count: int) -> None:
    if byte_count > MAX_VIDEO_GIGABYTES * 1e9:
        raise UnreadableFileError(
            f"it is {byte_count / 1e9:,.1f} GB, over the limit of {MAX_VIDEO_GIGABYTES} GB for a video"
        )


def check_frame_size(width: int, height: int) -> None:
    max_width, max_height = MAX_FRAME_SIZE
    if width * height > max_width * max_height:
        raise UnreadableFileError(
            f"its frames are {width}x{height}, over the limit of {max_width}x{max_height} pixels"
        )


def check_video_duration(seconds: float) -> None:
    if seconds > MAX_VIDEO_HOURS * 3600:
        raise UnreadableFileError(f"it is longer than the limit of {MAX_VIDEO_HOURS} hours for a video")


def get_language_rank(stream: Stream) -> int:
    """Return a sort key from the tags of `stream`: English first, then untagged, then other languages."""
    language = stream.language or ""
    if _ENGLISH_TAG.fullmatch(language) or "english" in _get_stream_title(stream).lower():
        return ENGLISH_RANK
    return UNTAGGED_RANK if language.lower() in _UNDEFINED_LANGUAGE_TAGS else FOREIGN_RANK


def may_be_english(stream: Stream) -> bool:
    return get_language_rank(stream) < FOREIGN_RANK


def is_commentary_stream(stream: Stream) -> bool:
    return bool(
        stream.disposition & Disposition.comment or _COMMENTARY_TITLE.search(_get_affirmative_title(stream))
    )


def is_audio_description(stream: Stream) -> bool:
    """Return whether `stream` is tagged as audio description or as an isolated music track."""
    flags = Disposition.visual_impaired | Disposition.descriptions | Disposition.karaoke
    return bool(stream.disposition & flags or _DESCRIPTION_TITLE.search(_get_affirmative_title(stream)))


def is_forced_stream(stream: Stream) -> bool:
    """Return whether `stream` is tagged as holding only the foreign-language lines and signs."""
    return bool(stream.disposition & Disposition.forced or _FORCED_TITLE.search(_get_stream_title(stream)))


def has_captions(stream: Stream) -> bool:
    """Return whether `stream` is tagged as captions for the deaf and hard of hearing (SDH)."""
    return bool(
        stream.disposition & Disposition.hearing_impaired or _CAPTIONS_TITLE.search(_get_stream_title(stream))
    )


def is_default_stream(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.default)


def _get_affirmative_title(stream: Stream) -> str:
    """Return the stream's title without negated phrases such as "no commentary"."""
    return _NEGATED_LABEL.sub("", _get_stream_title(stream))


def _get_stream_title(stream: Stream) -> str:
    """Return the title tag. MP4 stores it as the handler name."""
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    return tags.get("title") or tags.get("name") or tags.get("handler_name", "")


def select_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the default video stream, or else the first. Cover art and commentaries are the last choice."""
    return min(list_video_streams(container), key=_rank_video_stream, default=None)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]


def select_audio_stream(container: InputContainer) -> av.AudioStream | None:
    return next(iter(list_dialogue_streams(container)), None)


def list_dialogue_streams(container: InputContainer) -> list[av.AudioStream]:
    """Return the decodable audio streams that hold the film's own sound: the default first, then English."""
    streams = [
        stream
        for stream in container.streams.audio
        if stream.codec_context is not None
        and not (is_commentary_stream(stream) or is_audio_description(stream))
    ]
    return sorted(streams, key=lambda stream: (not is_default_stream(stream), get_language_rank(stream)))


def _rank_video_stream(stream: av.VideoStream) -> tuple[bool, bool, bool, bool]:
    """Return a sort key that is lowest for the main stream.

    Matroska declares no frame count, so cover art that is muxed as video is recognised only by its codec.
    """
    still_flags = Disposition.still_image | Disposition.timed_thumbnails
    is_still = stream.frames == 1 or bool(stream.disposition & still_flags)
    has_image_codec = stream.codec_context is not None and stream.codec_context.name in IMAGE_CODECS
    return is_still, has_image_codec, is_commentary_stream(stream), not is_default_stream(stream)


class PreviewFileError(UnreadableFileError):
    """The file is a preview that Matinee generated."""


def open_container(path: Path) -> tuple[InputContainer, av.VideoStream]:
    """Return the open container at `path` and its main video stream. Raises `UnreadableFileError`."""
    header = read_file_header(path)
    check_video_file_size(path.stat().st_size)
    try:
        # The prefix prevents a name such as "Alien: Covenant.mkv" from being parsed as a protocol.
        container = av.open(f"file:{path}", "r", container_options={"format_whitelist": CONTAINER_FORMATS})
    except av.FFmpegError as error:
        causes = (cause for signature, cause in _ERRORS_BY_SIGNATURE.items() if re.match(signature, header))
        raise UnreadableFileError(next(causes, "it is not a video, or its header is damaged")) from error
    if container.metadata.get("comment") == PREVIEW_TAG:
        container.close()
        raise PreviewFileError("it is a preview that Matinee cut, which says nothing of the whole film")
    stream = select_video_stream(container)
    if stream is not None and stream.codec_context is not None:
        return container, stream
    cause = "it has sound but no picture" if container.streams.audio else "it has no video track"
    container.close()
    raise UnreadableFileError(
        "its video is in a codec that cannot be decoded" if stream is not None else cause
    )


def read_file_header(path: Path) -> bytes:
    """Return the first 256 bytes at `path`. Raises `UnreadableFileError` if it is missing or empty."""
    try:
        if not path.is_file():
            raise UnreadableFileError("it is not a file" if path.exists() else "there is no such file")
        with path.open("rb") as file:
            header = file.read(256)
    except OSError as error:
        raise UnreadableFileError(f"it cannot be opened ({error.strerror})") from error
    if not header:
        raise UnreadableFileError("the file is empty")
    return header
