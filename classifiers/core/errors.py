"""Errors that the user can fix. Their messages are displayed verbatim."""

import errno


class MatineeError(Exception):
    """An error whose message names the cause, and is displayed without a traceback."""


class UnreadableFileError(MatineeError):
    """Nothing could be read from a file. The message gives the cause; the caller adds the file name."""


class ModelUnavailableError(MatineeError):
    """Weights or the encoder cannot be loaded, so no film can be screened. The message gives the fix."""


class ScreeningPaused(Exception):
    """Raised by a progress callback to interrupt screening, which can resume from its checkpoint."""


class NotAVideoError(UnreadableFileError):
    """The file cannot be opened as a video. Video screening reports this; dialogue screening does not."""


class MissingToolError(UnreadableFileError):
    """A file cannot be read until a program or a model is installed. The message gives the fix."""


class MissingDataError(MatineeError):
    """A data set that `train` or `evaluate` needs is not in the data directory."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` is caused by a full disk, a quota or a file size limit, not by the input."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
