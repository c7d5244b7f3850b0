"""From written text to words. Transcripts and grammars both pass through here, so that they agree."""

import html
import re
import unicodedata
from functools import cache

_APOSTROPHES = "`\u02bc\u2018\u2019"
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts
_SPOKEN_SIGNS = "%&+=@"
# What subtitles, web pages and terminals leave in a text that was copied from them.
_STYLE = re.compile(r"</?(?:[biu]|em|strong|font|span)(?:\s[^<>]*)?>|\x1b\[[0-9;]*m", re.IGNORECASE)
_BREAK = re.compile(r"</?(?:br|p)\s*/?>", re.IGNORECASE)
_ENTITY = re.compile(r"&#?\w{1,10};")
_PILED = re.compile(r"[^\w\s]{100}")  # normalising a run of combining marks takes quadratic time
_LETTERS = f"[^ '.:{_JOINERS}-]+"
_WORD = re.compile(rf"{_LETTERS}(?:(?:['{_JOINERS}-]|(?<=\d)[.:](?=\d)){_LETTERS})*")


def split_words(text: str) -> tuple[str, ...]:
    """The words of `text`, in lower case and Unicode form NFKC, without punctuation.

    Accents and combining marks stay, as do apostrophes and hyphens inside a word and the point in a number.
    A sign that is read aloud, such as `%` or `$`, is a word of its own.

    >>> split_words('"Don’t stop," said Zoë.')
    ("don't", 'stop', 'said', 'zoë')
    """  # noqa: RUF002
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), _BREAK.sub(" ", _STYLE.sub("", text)))
    text = _PILED.sub(r"\g<0> ", text)
    # NFKC would turn an acute accent that was typed for an apostrophe into a space and a mark.
    text = "".join(map(_plain, unicodedata.normalize("NFKC", text.replace("\u00b4", "'")))).lower()
    # Lowering the Turkish dotted capital I leaves a second dot on the i.
    text = unicodedata.normalize("NFC", re.sub("i\u0307+", "i", text))
    words = _WORD.findall("".join(map(_spaced, text)))
    return tuple(word for word in words if not all(unicodedata.category(char)[0] == "M" for char in word))


@cache
def _plain(char: str) -> str:
    """Undo typography: curly apostrophes, typeset hyphens, and characters that can't be seen."""
    if char in _APOSTROPHES:
        return "'"
    if char == "\u2010":
        return "-"
    if char == "\u200b":  # the zero-width space divides words in Thai and Khmer
        return " "
    invisible = unicodedata.category(char) == "Cf" or "\ufe00" <= char <= "\ufe0f"
    return "" if invisible and char not in _JOINERS else char


@cache
def _spaced(char: str) -> str:
    category = unicodedata.category(char)
    if category[0] in "LMN" or char in "'.:-" + _JOINERS:
        return char
    return f" {char} " if char in _SPOKEN_SIGNS or category == "Sc" else " "
