"""Clips at any depth, each with its transcript beside it: `1.txt` or `1.mp4.txt` for `1.mp4`."""

import re
from collections.abc import Iterator
from pathlib import Path

from avsr_torch.data.corpora.files import MAX_TRANSCRIPT_BYTES, CorpusFiles, nfc, read_text
from avsr_torch.data.corpora.utterance import Utterance
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError
from avsr_torch.language.text import split_words

_LRS = re.compile(r"Text:(.*)\s+Conf:")  # the transcripts of the Oxford lip-reading corpora


def read(corpus: CorpusFiles) -> Iterator[Utterance | InputError]:
    texts = {_key(file.with_suffix("")): file for file in corpus.files if file.suffix.lower() == ".txt"}
    transcripts = {clip: texts.get(_key(clip)) or texts.get(_key(clip.with_suffix(""))) for clip in corpus.clips}
    if not any(transcripts.values()):
        return
    corpus.refuse_splits()
    for clip, transcript in transcripts.items():
        try:
            yield _utterance(clip, transcript)
        except InputError as error:
            yield error


def _utterance(clip: Path, transcript: Path | None) -> Utterance:
    if transcript is None:
        raise InputError(f"{clip}: there is no {clip.stem}.txt beside it, as there is for other clips")
    text = read_text(transcript, "transcript", MAX_TRANSCRIPT_BYTES)
    text = lrs[1] if (lrs := _LRS.match(text)) else text
    if not split_words(text):
        raise InputError(f"{transcript}: has no words")
    return Utterance(Clip(clip.absolute()), " ".join(text.split()), None, str(transcript))


def _key(path: Path) -> tuple[Path, str]:
    return path.parent, nfc(path.name).lower()
