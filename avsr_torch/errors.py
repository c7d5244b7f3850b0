"""The errors that a user can put right: in the input, or in what is installed."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# The libraries that fail to load when their build does not suit the machine, and what mends each.
_REMEDIES = {
    "av": "install PyAV's own wheel, which holds FFmpeg: pip install --force-reinstall --only-binary av av",
    "torchaudio": "install it from the same index as torch, which for a CPU build is: "
    "pip install --force-reinstall --no-deps torchaudio --index-url https://download.pytorch.org/whl/cpu",
}


class InputError(ValueError):
    """A file or setting can't be used. The message names it and the cause, and is shown without a traceback."""


class InstallError(ImportError):
    """A library can't be loaded. The message is one line that says what to install."""


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Turns a media library's failure to load into an `InstallError`. Other errors pass unchanged."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        modules = [frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"]
        for module in (*modules, getattr(error, "name", None)):
            if (library := str(module).partition(".")[0]) in _REMEDIES:
                cause = " ".join(str(error).split())
                raise InstallError(f"{library} can't be loaded ({cause}); {_REMEDIES[library]}") from None
        raise


def listing(title: str, lines: Sequence[str], shown: int = 10) -> str:
    """A message that shows the first few of `lines`."""
    more = [f"and {len(lines) - shown:,} more"] if len(lines) > shown else []
    return "\n  ".join([f"{title}:", *lines[:shown], *more])


@contextmanager
def writing(directory: Path) -> Iterator[None]:
    """Makes `directory`, and names it in the error of a write that fails. That of a full disk names no file."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        advice = "put that right, and run the same command to carry on"
        raise OSError(f"{directory}: can't write there: {error.strerror or error}; {advice}") from None
