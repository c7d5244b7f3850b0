"""What training decides before it starts: the grammar, the clips that it can use and those that it holds out."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import TypeVar

from avsr_torch.data.cache import content_digest
from avsr_torch.data.corpora import Utterance, check_share
from avsr_torch.data.corpora.overlaps import overlaps
from avsr_torch.errors import listing
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.language import Grammar
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.training.data.examples import Example

log = logging.getLogger(__name__)

T = TypeVar("T")

_HELD_OUT, _MOST_HELD_OUT = 0.1, 200
_EDGE = 0.1  # of a clip, at each end, which it may share with a neighbour: cuts are often padded or rounded
_LONG = 4  # times the median length


def default_grammar(examples: Sequence[Example], has_lm: bool = False) -> Grammar:
    """The list of transcripts where they are a small repeated set, and else a loop over their words."""
    phrases = dict.fromkeys(example.words for example in examples)
    if repeats_phrases(examples) and not has_lm:
        log.info("No grammar was given: recognising one of the %d distinct transcripts", len(phrases))
        return Grammar.from_phrases(phrases)
    words = {word for phrase in phrases for word in phrase}
    if not has_lm:
        log.info("No grammar was given: recognising any sequence of the transcripts' %d words", len(words))
    return Grammar.word_loop(words)


def repeats_phrases(examples: Sequence[Example]) -> bool:
    phrases = Counter(example.words for example in examples)
    # The share of clips whose phrase occurs only once estimates how often a new clip will have a new phrase.
    return sum(count == 1 for count in phrases.values()) <= 0.1 * len(examples) or max(map(len, phrases)) == 1


def spoken_part(grammar: Grammar, examples: Sequence[Example]) -> Grammar:
    """`grammar` without the words that no example has. An untrained model would fit noise better than any word."""
    spoken = {word for example in examples for word in example.words}
    if unspoken := [word for word in grammar.vocabulary if word not in spoken]:
        log.warning("Never spoken in the training clips, so left out of the grammar: %s", ", ".join(unspoken))
    return replace(grammar, arcs=tuple(arc for arc in grammar.arcs if arc.word in spoken))


def fault(example: Example, grammar: Grammar | None, words: AnyWordModels) -> str | None:
    """Why training can't use a clip, or None. Before the clip is read, only its transcript is judged."""
    path = example.utterance.clip.path
    if grammar and (refusal := grammar.refusal(example.words)):
        return f"{path}: the grammar can't hold {example.utterance.text!r}: {refusal}"
    if example.error or not example.frames:
        return example.error
    if not example.usable:
        return "; ".join(example.warnings)
    if example.length < (needed := words.shortest(example.words)):
        return (
            f"{path}: too short for {example.utterance.text!r}: it has {example.length} frames "
            f"({example.length / FRAME_RATE:.2f} s), and the words need at least {needed}"
        )
    return None


def sort_out(
    examples: Sequence[Example], grammar: Grammar | None, words: AnyWordModels
) -> tuple[list[Example], list[str]]:
    """The usable clips, and a message for each of the others."""
    faults = [fault(example, grammar, words) for example in examples]
    skipped = [each.utterance.cite(why) for each, why in zip(examples, faults, strict=True) if why]
    return [example for example, why in zip(examples, faults, strict=True) if not why], skipped


def usable_clips(
    examples: Sequence[Example], grammar: Grammar | None, words: AnyWordModels
) -> tuple[list[Example], list[str]]:
    """Like `sort_out`, but many bad clips point to a mistake, and stop training."""
    usable, skipped = sort_out(examples, grammar, words)
    check_share(skipped, len(examples))
    return usable, skipped


def short_clips(examples: Sequence[Example]) -> list[Example]:
    """Those of ordinary length, and any longer one that has a word of its own.

    Until the words have their shape, the alignment of a long clip is mostly wrong, and its frames outweigh the rest.
    """
    longest = _LONG * median(each.length for each in examples)
    known = {word for each in examples if each.length <= longest for word in each.words}
    return [each for each in examples if each.length <= longest or not known.issuperset(each.words)]


def allowed(examples: Sequence[Example], grammar: Grammar | None) -> list[Example]:
    """Those whose text the grammar, if there is one, can hold."""
    return [each for each in examples if grammar is None or grammar.accepts(each.words)]


def spread(items: Sequence[T], lengths: Sequence[int], frames: int) -> list[T]:
    """Evenly spaced items, at least one, whose `lengths` add up to about so many `frames`, or else all."""
    count = min(math.ceil(len(items) * frames / max(sum(lengths), 1)), len(items))
    return [items[number * len(items) // count] for number in range(count)]


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and held-out clips. Each word keeps at least two examples in training, or all that it has.

    The corrupted copies of a clip go where it goes, and a clip that overlaps one in training stays there.
    """
    words = {example.utterance: example.words for example in examples}
    left = Counter(word for spoken in words.values() for word in spoken)
    held: set[Utterance] = set()

    def rank(utterance: Utterance) -> bytes:
        return hashlib.sha256(f"{seed} {content_digest(utterance.clip)}".encode()).digest()

    for utterance in sorted(words, key=rank):
        taken = Counter(words[utterance])
        if len(held) < min(_HELD_OUT * len(words), _MOST_HELD_OUT) and all(left[w] - taken[w] >= 2 for w in taken):
            held.add(utterance)
            left -= taken
    held -= overlaps(held, words.keys() - held, _EDGE).keys()
    return [each for each in examples if each.utterance not in held], [e for e in examples if e.utterance in held]


def with_dev(train: Sequence[Example], dev: Sequence[Example], seed: int) -> tuple[list[Example], list[Example], bool]:
    """Training and dev clips that share no recording, and whether the dev clips were taken out of `train`."""
    if dev := unheard(dev, train):
        return list(train), dev, False
    train, dev = hold_out(train, seed)
    log.info("There is no dev set: holding out %d of the training clips", len(dev))
    return train, dev, True


def unheard(dev: Sequence[Example], train: Sequence[Example]) -> list[Example]:
    """The dev clips that share no stretch of a recording with a training clip."""
    heard = overlaps([each.utterance for each in dev], {each.utterance for each in train}, _EDGE)
    if heard:
        places = [each.origin for each in heard]
        log.warning(listing(f"Left out of the dev set, as {len(heard)} clips are also trained on", places))
    return [each for each in dev if each.utterance not in heard]
