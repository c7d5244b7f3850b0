"""Cuts a recording into utterances while it comes in, and recognises each as a clip of its own."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torch import Tensor

from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.endpoints import Heard, Search, usual_frames, utterances
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.tape import Tape
from avsr_torch.recognition.transcript import Word

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

# All in frames of the common clock.
LONGEST = 30 * FRAME_RATE  # speech with no pause is cut by force after this
_LONGEST_SENTENCES = 10 * FRAME_RATE  # and after this where the cut leaves a whole sentence, as in a word loop
_CONTEXT = 300  # before the search's start, for the features' levels and means
_OPEN = 150  # the latest silence is searched again, since what follows may show it to be the start of a word
_BEFORE, _AFTER = 70, 70  # the most silence that an utterance's clip has, like a clip in training
_CLEAR = 10  # between a clip and the speech beside it
_GRID = 4  # clips begin on a step of the networks, and on a picture at 25 a second

# Shares of `usual_frames`, where the search has and has not heard a whole sentence. On GRID's dev clips in cafe noise,
# speech took 1.16 or more, and sentences that were forced on the noise at most 0.92.
_QUICKEST, _QUICKEST_IN_DOUBT = 0.6, 0.9


@dataclass(frozen=True)
class Event:
    """An utterance from `start` to `end` seconds into the stream, or as much of one as has been said.

    Each event takes the place of the partial one before it. A final event has no words if the utterance was rejected.
    A partial one's words have not been judged yet: their confidence is 0.
    """

    final: bool
    start: float
    end: float
    words: tuple[Word, ...]

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)


class Cutter:
    """Searches what `tape` holds after the last utterance, afresh each time.

    So the features' look ahead delays nothing: the newest frames are scored as the end of a clip would be, and scored
    again when more has come.

    Args:
        wait: frames that must have come after an utterance's last word before it is taken as ended.
    """

    def __init__(self, model: "Recognizer", fusion: Fusion, tape: Tape, wait: int) -> None:
        self._model, self._fusion, self._tape, self._wait = model, fusion, tape, wait
        self._search = Search(model.words, model.grammar, fusion)
        self.start = 0  # of what is still to be searched
        self._floor = 0  # no clip reaches back before this

    def advance(self, now: int, ending: bool = False) -> list[Event]:
        """The utterances that have ended by frame `now`, and then a partial event of what is left, if anything is."""
        first, events = self.start, []
        fused = self._fused(now)
        heard = [] if fused is None else self._search(fused, first, ending)
        while fused is not None and (said := self._next_utterance(heard, now, ending)):
            events.append(self._recognise(said, now))
            heard = heard[len(said) :]
            if heard and said[-1].needed > self._wait:  # they were taken for the rest of a sentence that broke off
                heard = self._search(fused[self.start - first :], self.start, ending)
        self.start = max(self.start, _on_grid((heard[0].start if heard else now) - _OPEN))
        self._tape.forget(_on_grid(self.start - _CONTEXT))
        if heard:
            words = tuple(Word(each.word, each.start / FRAME_RATE, each.end / FRAME_RATE, 0.0) for each in heard)
            events.append(Event(False, words[0].start, words[-1].end, words))
        return events

    def holds_several(self, fused: Tensor) -> bool:
        """Whether a whole recording's scores `[T, P]` hold several utterances, which don't add up to one sentence."""
        heard = self._search(fused, 0, ending=True)
        return len(list(utterances(heard))) > 1 and not self._model.grammar.accepts([each.word for each in heard])

    def _fused(self, now: int) -> Tensor | None:
        """The scores from `start` to `now`, or None where nothing is heard or seen."""
        first = _on_grid(self.start - _CONTEXT)
        if now <= self.start:
            return None
        features, valid, lengths = self._tape.observe(first, now)
        skipped = self.start - first
        features, valid = ({name: each[:, skipped:] for name, each in part.items()} for part in (features, valid))
        if not any(each.any() for each in valid.values()):
            return None
        scores = self._model.scorer(Observations(features, valid, lengths - skipped), self._fusion.streams)
        return self._fusion(scores, self._model.words)[0]

    def _next_utterance(self, heard: list[Heard], now: int, ending: bool) -> list[Heard]:
        """The first words of `heard` if they are due, or else none."""
        said = next(utterances(heard), [])
        if not said:
            return []
        for longest in (_LONGEST_SENTENCES, LONGEST):
            if said[-1].end - said[0].start > longest:
                head = _until_widest_gap(said, said[0].start + longest - self._wait)
                if longest == LONGEST or self._model.grammar.accepts([each.word for each in head]):
                    return head
        return said if ending or (said[-1].pause >= said[-1].needed and now - said[-1].end >= self._wait) else []

    def _recognise(self, said: list[Heard], now: int) -> Event:
        start, (_, _, end, pause, _) = said[0].start, said[-1]
        clear = min(pause // 2, _CLEAR)
        first = max(_on_grid(start - _BEFORE), self._floor)
        last = min(end + _AFTER, now if end + pause == now else end + pause - clear)
        scores = self._model.scorer(self._tape.observe(first, last), self._fusion.streams)
        words = tuple(_later(word, first) for word in self._model.recognise(scores, self._fusion) or ())
        if words and self._were_said(words, said):
            start, end = round(words[0].start * FRAME_RATE), round(words[-1].end * FRAME_RATE)
        else:
            words = ()
        self.start = self._floor = min(_on_grid(max(end, said[-1].end + clear) + _GRID - 1), now)
        return Event(True, start / FRAME_RATE, end / FRAME_RATE, words)

    def _were_said(self, words: tuple[Word, ...], said: list[Heard]) -> bool:
        """Even a cough decodes to a sentence, but to one that is hurried, or unlike what the search heard."""
        names, heard = [word.word for word in words], [each.word for each in said]
        least = _QUICKEST if self._model.grammar.accepts(heard) else _QUICKEST_IN_DOUBT
        frames = sum(word.end - word.start for word in words) * FRAME_RATE
        shared = (Counter(names) & Counter(heard)).total()
        return shared >= len(names) // 2 and frames >= least * usual_frames(self._model.words, names)


def _until_widest_gap(said: list[Heard], limit: int) -> list[Heard]:
    """The words before the longest pause in the second half of the time up to frame `limit`."""
    early = [each for each in said if each.end <= limit]
    if not early:  # a noise, which one word's model has held on to
        return [said[0]._replace(end=limit, pause=0)]
    middle = (said[0].start + limit) // 2
    return said[: said.index(max(early, key=lambda each: (each.end > middle, each.pause, each.end))) + 1]


def _later(word: Word, frames: int) -> Word:
    start, end = ((round(time * FRAME_RATE) + frames) / FRAME_RATE for time in (word.start, word.end))
    return replace(word, start=start, end=end)


def _on_grid(frame: int) -> int:
    return max(frame - frame % _GRID, 0)
