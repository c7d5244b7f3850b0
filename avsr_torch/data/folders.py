"""A corpus with no manifest: a folder for each word, or clips with a `.txt` file beside each."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from avsr_torch.data.manifest import Utterance, read_manifest, read_text, without_faults
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError, listing
from avsr_torch.language.text import split_words

log = logging.getLogger(__name__)

MAX_TRANSCRIPT_BYTES = 1_000_000

_VIDEO = "3gp asf avi dv flv m2ts m4v mkv mov mp4 mpeg mpg mts nut ogv ts webm wmv"
_SOUND = "aac aif aifc aiff amr au caf flac m4a mka mp3 oga ogg opus sph w64 wav weba wma"
_MEDIA = frozenset(f".{suffix}" for suffix in f"{_VIDEO} {_SOUND}".split())
_NO_CLIPS = re.compile(r"|\.(aae|align|csv|db|heic|ini|jpe?g|json|jsgf|lrv|md|pdf|png|srt|thm|tsv|txt|xlsx?|xml|xmp)")
_HIDDEN = re.compile(r"[.@$~].*|__MACOSX|_background_noise_|System Volume Information")
_PART = re.compile(r"train(ing)?|dev|val(id|idation)?|test(ing)?", re.IGNORECASE)
_LRS = re.compile(r"Text:(.*)\s+Conf:")  # the transcripts of the Oxford lip-reading corpora
_LAYOUTS = "use a folder for each word or phrase, a .txt file beside each clip, or a manifest"
_FLATTEN = "put the clips straight into a folder for each word, or list them in a manifest"


def read_corpus(path: str | Path, skipped: list[str] | None = None) -> list[Utterance]:
    """The utterances of a folder or of a manifest."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` refuses a name such as "~old")
    return read_folder(path, skipped) if os.path.isdir(path) else read_manifest(path, skipped)  # noqa: PTH112


def read_folder(folder: str | Path, skipped: list[str] | None = None) -> list[Utterance]:
    """Every clip in `folder` and below it, in the order of their paths.

    If any clip has a `.txt` file of its own name, such files hold what is said. Otherwise the folders' names do, as in
    `lights_on/1.mp4` or, with a speaker, `ann/lights_on/1.mp4`.

    Args:
        skipped: gets a message for each clip that has no words. Without it, such a clip is an error.
    """
    folder = Path(folder)
    clips, files = list_folder(folder)
    if not clips:
        tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv")]
        hint = f"; did you mean {tables[0]}?" if tables else f", such as .mp4 or .wav files: {_LAYOUTS}"
        raise InputError(f"{folder}: holds no clips{hint}")
    texts = {_key(file.with_suffix("")): file for file in files if file.suffix.lower() == ".txt"}
    beside = {clip: texts.get(_key(clip)) or texts.get(_key(clip.with_suffix(""))) for clip in clips}
    _refuse_split(folder, beside)
    labels = None if any(beside.values()) else _labels(folder, clips)
    utterances, faults = [], []
    for clip in clips:
        try:
            text, speaker = _transcript(clip, beside[clip]) if labels is None else _label(clip, labels[clip])
        except InputError as error:
            faults.append(str(error))
        else:
            utterances.append(Utterance(Clip(clip.absolute()), text, speaker, str(beside[clip] or clip)))
    return without_faults(utterances, faults, skipped)


def list_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The clips in `folder` and below it, and its other files, in the order of their paths."""
    files = sorted(_files(folder, ()), key=lambda file: _composed(str(file)))
    others = [file for file in files if file.suffix.lower() not in _MEDIA]
    if unknown := [str(file) for file in others if not _NO_CLIPS.fullmatch(file.suffix.lower())]:
        log.warning(
            listing(f"Not taken for clips in {folder}, by their suffixes; any file can be named singly", unknown)
        )
    return [file for file in files if file.suffix.lower() in _MEDIA], others


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not round in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as entries:
            found = [(folder / each.name, each.is_dir()) for each in entries if not _HIDDEN.fullmatch(each.name)]
    except OSError as error:
        raise InputError(f"{folder}: can't read the folder: {error.strerror}") from None
    for path, is_folder in found:
        yield from _files(path, (*above, real)) if is_folder else [path]


def _composed(name: str) -> str:
    """macOS may store a name's accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _key(path: Path) -> tuple[Path, str]:
    return path.parent, _composed(path.name).lower()


def _refuse_split(folder: Path, beside: dict[Path, Path | None]) -> None:
    """Training on the whole would train on the test clips. Without `.txt` files, "test" may be a word."""
    holders = {clip.relative_to(folder).parent for clip in beside}
    above = {parent for holder in holders for parent in holder.parents if _PART.fullmatch(parent.name)}
    own = {holder for holder in holders if _PART.fullmatch(holder.name)}
    if parts := sorted(above | own if any(beside.values()) and len(own) > 1 else above):
        names = " and ".join(dict.fromkeys(part.name for part in parts))
        raise InputError(f"{folder}: is split into {names}: name one part, such as {folder / parts[-1]}")


def _transcript(clip: Path, file: Path | None) -> tuple[str, None]:
    if file is None:
        raise InputError(f"{clip}: there is no {clip.stem}.txt beside it, as there is for other clips")
    text = read_text(file, "transcript", MAX_TRANSCRIPT_BYTES)
    text = lrs[1] if (lrs := _LRS.match(text)) else text
    if not split_words(text):
        raise InputError(f"{file}: has no words")
    return " ".join(text.split()), None


def _labels(folder: Path, clips: list[Path]) -> dict[Path, tuple[str, ...]]:
    """For each clip, the names of the folders that lead to the one with its words, and of that one."""
    paths = {clip: tuple(map(_composed, clip.relative_to(folder).parts[:-1])) for clip in clips}
    filled = {names for names in paths.values() if names}
    if not filled:
        raise InputError(f"{folder}: nothing shows what is said in its clips: {_LAYOUTS}")
    # A folder inside one that holds clips is a further batch of those words, as is one that all clips lie in, such as
    # the "video" of yes/video and no/video.
    words = {names: next(names[:n] for n in range(1, len(names) + 1) if names[:n] in filled) for names in filled}
    while (
        len({names[-1] for names in words.values()}) == 1 < len(set(words.values()))
        and min(map(len, words.values())) > 1
    ):
        words = {names: kept[:-1] for names, kept in words.items()}
    inner, outer = ({names[index] for names in words.values() if len(names) > 1} for index in (-1, -2))
    numbered = {re.sub(r"(?<=\D)\d+$", "", name) for name in outer}  # s1, s2 and so on are no words
    if len(numbered) > 1 and len(inner) <= len(outer):
        either = f"either the folders such as {min(outer)!r} or those inside them, such as {min(inner)!r},"
        raise InputError(f"{folder}: {either} could name the words: {_FLATTEN}")
    # Words at two depths, or one word with several batches, are what a misplaced clip or folder makes of a corpus.
    levels = sorted(filled if len(set(words.values())) == 1 and len(filled) > 2 else words.values(), key=_by_depth)
    if len(levels[0]) != len(levels[-1]):
        either = f"there are clips in both {Path(*levels[0])} and {Path(*levels[-1])}, so either level"
        raise InputError(f"{folder}: {either} could name the words: {_FLATTEN}")
    said = sorted({names[-1] for names in words.values()})
    log.info("%s: its folders name %d words or phrases, such as %s", folder, len(said), ", ".join(said[:5]))
    return {clip: words.get(names, ()) for clip, names in paths.items()}


def _by_depth(names: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    return len(names), names


def _label(clip: Path, names: tuple[str, ...]) -> tuple[str, str | None]:
    if not names or not split_words(names[-1]):
        raise InputError(f"{clip}: is not in a folder that is named after its words")
    return " ".join(names[-1].replace("_", " ").split()), names[-2] if len(names) > 1 else None
