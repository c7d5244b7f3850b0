"""From users' files to text, for every reader of them."""

import codecs
from pathlib import Path

import webencodings


def read_bytes(path: Path, kind: str, limit: int, fault: type[Exception]) -> bytes:
    """A file of at most `limit` bytes. Errors are of the class `fault`, and call the file a `kind`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise fault(f"{path}: can't read the {kind}: {error.strerror}") from None
    if len(data) > limit:
        raise fault(f"{path}: the {kind} is larger than the limit of {limit:,} bytes")
    return data


def decode(data: bytes, name: object, kind: str, fault: type[Exception], encoding: str = "UTF-8") -> str:
    """Text in `encoding`, or in the UTF-8 or UTF-16 that its byte-order mark names. Errors begin with `name`."""
    advice = f"this is not {encoding} text: save the {kind} as " + ("'CSV UTF-8'" if kind == "manifest" else "UTF-8")
    try:
        text, _ = webencodings.decode(data, webencodings.Encoding(encoding, codecs.lookup(encoding)), "strict")
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise fault(f"{name}, line {line}: {advice}") from None
    if "\0" in text:  # no text file has a NUL, and it would split words
        line = text.count("\n", 0, text.index("\0")) + 1
        raise fault(f"{name}, line {line}: {advice}")
    return text
