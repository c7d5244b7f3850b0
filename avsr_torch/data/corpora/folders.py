"""A corpus with no manifest: a folder for each word, clips with a `.txt` file beside each, or LibriSpeech."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from avsr_torch.data.corpora.folders_layout import LAYOUT_ADVICE, WORDS_ALONE, Layout, find_layout
from avsr_torch.data.corpora.manifest import Utterance, is_manifest, read_manifest, read_text, without_faults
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
_PART = re.compile(r"(train(ing)?|dev|val(id|idation)?|test(ing)?)(-(clean|other)(-[0-9]+)?)?", re.IGNORECASE)
_LRS = re.compile(r"Text:(.*)\s+Conf:")  # the transcripts of the Oxford lip-reading corpora
_LIBRISPEECH = re.compile(r"([0-9]+)-[0-9]+\.trans\.txt")  # a chapter's transcripts, named after speaker and chapter

_Reader = Callable[[Path], tuple[str, str | None, str]]  # from a clip to its text, speaker and origin


def read_corpus(
    path: str | Path, skipped: list[str] | None = None, layout: str | None = None, vocabulary: Collection[str] = ()
) -> list[Utterance]:
    """The utterances of a folder or of a manifest. The arguments are those of `read_folder`."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (`Path.expanduser` refuses a name such as "~old")
    if os.path.isdir(path):  # noqa: PTH112
        return read_folder(path, skipped, layout, vocabulary)
    return read_manifest(path, skipped)


def read_folder(
    folder: str | Path, skipped: list[str] | None = None, layout: str | None = None, vocabulary: Collection[str] = ()
) -> list[Utterance]:
    """Every clip in `folder` and below it, in the order of their paths.

    If any clip has a `.txt` file of its own name, such files hold what is said, as do LibriSpeech's `.trans.txt` files.
    Otherwise the folders' names do, as in `lights_on/1.mp4` or, with a speaker, `ann/lights_on/1.mp4`.

    Args:
        skipped: gets a message for each clip that has no words. Without it, such a clip is an error.
        layout: what each level of folders names, such as "speaker/word" or "word/speaker". Without it, the names
            must settle that, by numbered speakers or by `vocabulary`.
        vocabulary: the words that can be said, where they are known.
    """
    folder, given = Path(folder), None if layout is None else Layout.parse(layout)
    clips, files = list_folder(folder)
    tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv")]
    if not clips:
        hint = f"; did you mean {tables[0]}?" if tables else f", such as .mp4 or .wav files: {LAYOUT_ADVICE}"
        raise InputError(f"{folder}: holds no clips{hint}")
    read = _from_texts(clips, files) or _from_chapters(files)
    _refuse_split(folder, clips, has_texts=read is not None)
    read = read or _from_names(folder, clips, tables, given, frozenset(vocabulary))
    utterances, faults = [], []
    for clip in clips:
        try:
            utterances.append(Utterance(Clip(clip.absolute()), *read(clip)))
        except InputError as error:
            faults.append(str(error))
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


def _refuse_split(folder: Path, clips: list[Path], has_texts: bool) -> None:
    """Training on the whole would train on the test clips. Without `.txt` files, "test" may be a word."""
    holders = {clip.relative_to(folder).parent for clip in clips}
    above = {parent for holder in holders for parent in holder.parents if _PART.fullmatch(parent.name)}
    own = {holder for holder in holders if _PART.fullmatch(holder.name)}
    if parts := sorted(above | own if has_texts and len(own) > 1 else above):
        names = " and ".join(dict.fromkeys(part.name for part in parts))
        raise InputError(f"{folder}: is split into {names}: name one part, such as {folder / parts[-1]}")


def _from_texts(clips: list[Path], files: list[Path]) -> _Reader | None:
    """Reads the `.txt` file beside each clip. None if no clip has one."""
    texts = {_key(file.with_suffix("")): file for file in files if file.suffix.lower() == ".txt"}
    beside = {clip: texts.get(_key(clip)) or texts.get(_key(clip.with_suffix(""))) for clip in clips}

    def read(clip: Path) -> tuple[str, None, str]:
        if (file := beside[clip]) is None:
            raise InputError(f"{clip}: there is no {clip.stem}.txt beside it, as there is for other clips")
        text = read_text(file, "transcript", MAX_TRANSCRIPT_BYTES)
        text = lrs[1] if (lrs := _LRS.match(text)) else text
        if not split_words(text):
            raise InputError(f"{file}: has no words")
        return " ".join(text.split()), None, str(file)

    return read if any(beside.values()) else None


def _from_chapters(files: list[Path]) -> _Reader | None:
    """Reads LibriSpeech's transcripts, with a clip's name and its words on each line. None if there are none."""
    chapters = {file: match[1] for file in files if (match := _LIBRISPEECH.fullmatch(file.name))}
    said = {}
    for file, speaker in chapters.items():
        lines = map(str.split, read_text(file, "transcript", MAX_TRANSCRIPT_BYTES).splitlines())
        for number, fields in enumerate(lines, 1):
            if len(fields) > 1:
                said[file.parent, fields[0]] = " ".join(fields[1:]), speaker, f"{file}, line {number}"

    def read(clip: Path) -> tuple[str, str, str]:
        if (clip.parent, clip.stem) not in said:
            raise InputError(f"{clip}: no .trans.txt file beside it has its words")
        return said[clip.parent, clip.stem]

    return read if chapters else None


def _from_names(
    folder: Path, clips: list[Path], tables: list[Path], layout: Layout | None, vocabulary: Collection[str]
) -> _Reader:
    """Reads the names of each clip's folders."""
    paths = {clip: tuple(map(_composed, clip.relative_to(folder).parts[:-1])) for clip in clips}
    filled = {names for names in paths.values() if names}
    if layout is None or not filled:
        _refuse_listed(folder, tables)
        layout = find_layout(folder, filled, vocabulary)
    elif layout != WORDS_ALONE and all(len(names) == 1 for names in filled):
        # One setting serves train, dev and test, and only some of them may have folders for speakers.
        layout = find_layout(folder, filled, vocabulary)
    said = sorted({word for names in filled if (word := layout.name("word", names))})
    log.info("%s: its folders name %d words or phrases, such as %s", folder, len(said), ", ".join(said[:5]))

    def read(clip: Path) -> tuple[str, str | None, str]:
        word = layout.name("word", paths[clip])
        if not word or not split_words(word):
            raise InputError(f"{clip}: is not in a folder that is named after its words")
        return " ".join(word.replace("_", " ").split()), layout.name("speaker", paths[clip]), str(clip)

    return read


def _refuse_listed(folder: Path, tables: list[Path]) -> None:
    """Where a corpus comes with manifests, as Common Voice does, its folders are seldom named after words."""
    if manifests := [str(table) for table in tables if is_manifest(table)]:
        advice = "Give one of these in its place, or set data.layout if its folders do name the words"
        raise InputError(listing(f"{folder}: what is said in its clips is listed in manifests. {advice}", manifests))
