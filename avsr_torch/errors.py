"""The error for input that a user can put right."""


class InputError(ValueError):
    """A file or setting can't be used. The message names it and the cause, and is shown without a traceback."""
