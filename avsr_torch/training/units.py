"""What gets an HMM: whole words, or their phones or letters. And the words that those can't spell."""

import logging
from collections import Counter
from collections.abc import Sequence

from avsr_torch.data.corpora import Utterance
from avsr_torch.errors import InputError, listing
from avsr_torch.language import Grammar, Pronunciations, SubwordModels
from avsr_torch.language.subwords.spelling import letters_of
from avsr_torch.language.subwords.tying import MAX_UNITS
from avsr_torch.recognition.grammars import quoted
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.selection import repeats_phrases

log = logging.getLogger(__name__)

UNITS = ("words", "phones", "letters")

# Whole words need examples of every word, and many of each before they suit a new speaker.
_FEWEST_TOKENS, _RARE, _RARE_SHARE, _MANY_SPEAKERS = 1000, 2, 0.05, 10
MOST_MISSING = 0.25  # of the words spoken; more point to the dictionary of another language
_LISTED = 50


def choose_units(utterances: Sequence[Utterance], has_dictionary: bool) -> tuple[str, str]:
    """The units that suit a corpus, and why."""
    if has_dictionary:
        return "phones", "there are pronunciations"
    examples = list(map(Example, utterances))
    counts = Counter(word for each in examples for word in each.words)
    if counts.total() < _FEWEST_TOKENS or repeats_phrases(examples):
        return "words", "the corpus is small, or repeats a few phrases"
    numbers = sum(count for word, count in counts.items() if any(map(str.isdigit, word))) / counts.total()
    if numbers > _RARE_SHARE or len({letter for word in counts for letter in letters_of(word)}) > MAX_UNITS:
        return "words", "the transcripts are not spelled in an alphabet"
    if (rare := sum(count for count in counts.values() if count <= _RARE) / counts.total()) > _RARE_SHARE:
        return "letters", f"{rare:.0%} of the words spoken have at most {_RARE} examples"
    if (speakers := len({each.speaker for each in utterances})) >= _MANY_SPEAKERS:
        return "letters", f"the corpus has sentences by {speakers} speakers"
    return "words", "each has many examples"


def first_subwords(
    examples: Sequence[Example],
    pronunciations: Pronunciations | None,
    grammar: Grammar | None,
    states: int,
    silence_states: int,
) -> SubwordModels:
    """Untrained models of the dictionary's units, or without one, of the letters of the transcripts and the grammar."""
    words = {word for each in examples for word in each.words} | set(grammar.vocabulary if grammar else ())
    units = pronunciations.units if pronunciations else sorted({each for word in words for each in letters_of(word)})
    try:
        return SubwordModels.untied(units, pronunciations, states, silence_states)
    except ValueError as error:
        raise InputError(f"can't model {'phones' if pronunciations else 'letters'}: {error}") from None


def missing_words(models: SubwordModels, examples: Sequence[Example]) -> Counter[str]:
    """How often each word without a pronunciation is spoken."""
    counts = Counter(word for each in examples for word in each.words)
    return Counter({word: counts[word] for word in models.missing(counts)})


def report_gaps(models: SubwordModels, examples: Sequence[Example]) -> None:
    """Tell of the words that have no pronunciation, and of the units that are never spoken."""
    missing, spoken = missing_words(models, examples), sum(len(each.words) for each in examples)
    if missing:
        title = f"{len(missing):,} words, {missing.total() / spoken:.1%} of those spoken, have no pronunciation"
        lines = [f"{word} {count}" for word, count in missing.most_common()]
        if missing.total() > MOST_MISSING * spoken:
            raise InputError(listing(f"{title}; add them to the dictionary, or set units=letters", lines))
        log.warning(listing(f"{title}, and are trained on as any speech", lines, _LISTED))
    words = {word for each in examples for word in each.words}
    heard = {unit for word in words for units, _ in models.speller(word) for unit in units}
    if unheard := [unit for number, unit in enumerate(models.units.vocabulary[:-1]) if number not in heard]:
        log.warning("Never spoken in the training clips, so modelled as any sound: %s", quoted(unheard))
