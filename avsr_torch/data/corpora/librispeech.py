"""LibriSpeech: beside each chapter's clips is a `.trans.txt` file, with a clip's name and its words on each line."""

import re
from collections.abc import Iterator

from avsr_torch.data.corpora.files import MAX_TRANSCRIPT_BYTES, CorpusFiles, read_text
from avsr_torch.data.corpora.utterance import Utterance
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError

_CHAPTER = re.compile(r"(?P<speaker>[0-9]+)-[0-9]+\.trans\.txt")


def read(corpus: CorpusFiles) -> Iterator[Utterance | InputError]:
    speakers = {file: match["speaker"] for file in corpus.files if (match := _CHAPTER.fullmatch(file.name))}
    if not speakers:
        return
    corpus.refuse_splits()
    transcripts = {}
    for file, speaker in speakers.items():
        lines = map(str.split, read_text(file, "transcript", MAX_TRANSCRIPT_BYTES).splitlines())
        for number, fields in enumerate(lines, 1):
            if len(fields) > 1:
                transcripts[file.parent, fields[0]] = " ".join(fields[1:]), speaker, f"{file}, line {number}"
    for clip in corpus.clips:
        if transcript := transcripts.get((clip.parent, clip.stem)):
            yield Utterance(Clip(clip.absolute()), *transcript)
        else:
            yield InputError(f"{clip}: no .trans.txt file beside it has its words")
