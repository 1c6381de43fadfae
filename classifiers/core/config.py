"""Read and validate the environment variables of `classifiers`."""

import os
from collections.abc import Sequence

from classifiers.core.errors import MatineeError, ModelUnavailableError


def get_thread_count() -> int:
    """Return MATINEE_THREADS, which lets workers share a machine, or else the number of usable CPU cores."""
    if setting := os.environ.get("MATINEE_THREADS"):
        if not setting.isdecimal() or not int(setting):
            raise MatineeError(
                f"MATINEE_THREADS is {setting!r}. Set it to a whole number from 1, or unset it."
            )
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_setting(variable: str) -> str:
    """Return the environment `variable` without surrounding whitespace, or "" if it is unset."""
    return os.environ.get(variable, "").strip()


def get_choice_setting(
    variable: str, options: Sequence[str], error_type: type[MatineeError] = ModelUnavailableError
) -> str:
    """Return the value of `variable`, by default `options[0]`. Raise `error_type` if it is no option."""
    setting = get_setting(variable) or options[0]
    if setting not in options:
        raise error_type(f"{variable} is {setting!r}. Unset it, or set it to {' or '.join(options)}.")
    return setting
