"""The error for input that a user can put right."""

from collections.abc import Sequence

_SHOWN = 10


class InputError(ValueError):
    """A file or setting can't be used. The message names it and the cause, and is shown without a traceback."""


def listing(title: str, lines: Sequence[str]) -> str:
    """A message that shows the first few of `lines`."""
    more = [f"and {len(lines) - _SHOWN:,} more"] if len(lines) > _SHOWN else []
    return "\n  ".join([f"{title}:", *lines[:_SHOWN], *more])
