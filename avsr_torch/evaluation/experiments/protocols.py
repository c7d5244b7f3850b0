"""Protocols: which clips train each model of an experiment, which tune it and which test it.

A protocol maps the manifests, as one `Fold`, to the folds that are run. All but `GivenSplits` pool the manifests
first. Clips are dealt by their content and the seed, so the order of the rows and the place of the files don't matter.
"""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from avsr_torch.data.cache import content_digest
from avsr_torch.data.corpora import Utterance
from avsr_torch.data.corpora.overlaps import overlaps
from avsr_torch.errors import InputError, listing
from avsr_torch.language import split_words

log = logging.getLogger(__name__)

_Key = TypeVar("_Key")
_TESTED = 0.2  # of the training manifest, where there is no other to test on
_NO_SPEAKER = "unnamed"


@dataclass(frozen=True)
class Fold:
    """One model's clips."""

    train: Sequence[Utterance] = field(default_factory=list)
    dev: Sequence[Utterance] = field(default_factory=list)
    test: Sequence[Utterance] = field(default_factory=list)
    name: str = "all"
    skipped: Sequence[str] = ()  # a message for each clip that was listed, and is in no part

    def without_test_overlap(self) -> "Fold":
        """Without the training and dev clips that share any stretch of a recording with a test clip."""
        tested = overlaps([*self.train, *self.dev], self.test)
        if shared := [each.origin for each in tested]:
            log.warning(listing(f"Left out of training and tuning, as {len(shared)} clips are also tested", shared))
        train, dev = ([each for each in part if each not in tested] for part in (self.train, self.dev))
        if self.train and not train:
            raise InputError(f"every training clip is also a test clip, such as {self.train[0].origin}")
        return replace(self, train=train, dev=dev)


@dataclass(frozen=True)
class GivenSplits:
    """The manifests as they are. Without one to test on, a fifth of the training clips is set aside."""

    def __call__(self, given: Fold, seed: int) -> list[Fold]:
        if given.test:
            return [given]
        clips = _shuffled(given.train, seed)
        if len(clips) < 2:
            raise InputError("one clip can't be split into training and test clips: give data.test")
        count = math.ceil(_TESTED * len(clips))
        log.info("No test set was given: setting aside %d of the training clips", count)
        return [replace(given, train=clips[count:], test=clips[:count])]


@dataclass(frozen=True)
class PerSpeaker:
    """A model for each speaker, trained on `share` of the repetitions of each transcript and tested on the rest.

    A speaker who says every transcript `repetitions` times or more gets one model for each full set of that many.
    Transcripts that occur once are split as one group.
    """

    share: float = 0.6
    repetitions: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.share, float) or not 0 < self.share < 1:
            raise ValueError(f"protocol.share must lie between 0 and 1, got {self.share!r}")
        if self.repetitions is not None:
            _check_count("repetitions", self.repetitions, 2)

    def __call__(self, given: Fold, seed: int) -> list[Fold]:
        folds = []
        for speaker, clips in sorted(_grouped(_pool(given, seed), _speaker).items()):
            if len(clips) < 2:
                log.warning("Left out: the speaker %r has only one clip", speaker)
                continue
            sets = self._sets(list(_grouped(clips, _words).values()))
            if unused := len(clips) - sum(len(group) for groups in sets for group in groups):
                log.info("%s: %d clips don't fill another set of %d repetitions", speaker, unused, self.repetitions)
            for number, groups in enumerate(sets, 1):
                cuts = [min(max(round(self.share * len(group)), 1), max(len(group) - 1, 1)) for group in groups]
                train = [each for group, cut in zip(groups, cuts, strict=True) for each in group[:cut]]
                test = [each for group, cut in zip(groups, cuts, strict=True) for each in group[cut:]]
                name = f"{speaker}, set {number}" if len(sets) > 1 else speaker
                folds.append(Fold(train, [], test, name, given.skipped))
        if not folds:
            raise InputError("protocol=per_speaker needs a speaker with two clips or more")
        return folds

    def _sets(self, groups: list[list[Utterance]]) -> list[list[list[Utterance]]]:
        size, fewest = self.repetitions, min(map(len, groups))
        if size is not None and fewest >= size:
            return [[group[first : first + size] for group in groups] for first in range(0, fewest - size + 1, size)]
        return [[*(group for group in groups if len(group) > 1), [group[0] for group in groups if len(group) == 1]]]


@dataclass(frozen=True)
class JackKnife:
    """Each speaker's repetitions are dealt into `cuts` parts. In turn one tests, the next tunes and the rest train."""

    cuts: int = 5

    def __post_init__(self) -> None:
        _check_count("cuts", self.cuts, 3)

    def __call__(self, given: Fold, seed: int) -> list[Fold]:
        groups = _grouped(_pool(given, seed), lambda each: (_speaker(each), _words(each)))
        clips = [each for key in sorted(groups, key=lambda key: key[0]) for each in groups[key]]
        if len(clips) < self.cuts:
            raise InputError(f"{len(clips)} clips can't be dealt into {self.cuts} cuts")
        parts = [clips[first :: self.cuts] for first in range(self.cuts)]
        turns = (parts[first:] + parts[:first] for first in range(self.cuts))
        return [
            Fold([each for part in rest for each in part], dev, test, f"cut {number}", given.skipped)
            for number, (test, dev, *rest) in enumerate(turns, 1)
        ]


@dataclass(frozen=True)
class HeldOutSpeakers:
    """The speakers are dealt into at most `groups` groups. Each is tested by a model that the others train."""

    groups: int = 5

    def __post_init__(self) -> None:
        _check_count("groups", self.groups, 2)

    def __call__(self, given: Fold, seed: int) -> list[Fold]:
        clips = _pool(given, seed)
        if unnamed := [each.origin for each in clips if each.speaker is None]:
            raise InputError(listing("protocol=held_out_speakers needs each clip's speaker, which these lack", unnamed))
        speakers = sorted({_speaker(each) for each in clips})
        if len(speakers) < 2:
            raise InputError(
                f"protocol=held_out_speakers needs two speakers or more, but there is only {speakers[0]!r}"
            )
        folds = []
        for first in range(min(self.groups, len(speakers))):
            held = speakers[first :: self.groups]
            train, test = ([each for each in clips if (each.speaker in held) == tested] for tested in (False, True))
            folds.append(Fold(train, [], test, ", ".join(held), given.skipped))
        return folds


def _pool(given: Fold, seed: int) -> list[Utterance]:
    return _shuffled([*given.train, *given.dev, *given.test], seed)


def _shuffled(utterances: Iterable[Utterance], seed: int) -> list[Utterance]:
    """A clip that is listed twice, under any name, is kept once."""
    return [copies[0] for _, copies in sorted(_grouped(utterances, lambda each: _rank(each, seed)).items())]


def _rank(utterance: Utterance, seed: int) -> bytes:
    return hashlib.sha256(f"protocol {seed} {content_digest(utterance.clip)}".encode()).digest()


def _grouped(utterances: Iterable[Utterance], key: Callable[[Utterance], _Key]) -> dict[_Key, list[Utterance]]:
    groups = defaultdict(list)
    for utterance in utterances:
        groups[key(utterance)].append(utterance)
    return dict(groups)


def _speaker(utterance: Utterance) -> str:
    return utterance.speaker or _NO_SPEAKER


def _words(utterance: Utterance) -> tuple[str, ...]:
    return split_words(utterance.text)


def _check_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"protocol.{name} must be a whole number from {least} up, got {value!r}")
