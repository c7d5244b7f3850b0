"""Other grammars, language models and pronunciations, checked against what a recogniser has learned."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from avsr_torch.errors import InputError
from avsr_torch.language import (
    Grammar,
    GrammarError,
    NGram,
    NGramError,
    PronunciationError,
    Pronunciations,
    SubwordModels,
)
from avsr_torch.language.subwords.models import AnyWordModels

_NAMED = 20  # words in one message


def checked_grammar(words: AnyWordModels, grammar: Grammar | str | PathLike[str]) -> Grammar:
    """The grammar, or that of a file. All its words must have models."""
    name = "the grammar"
    if not isinstance(grammar, Grammar):
        try:
            name, grammar = str(grammar), Grammar.read(Path(grammar))
        except GrammarError as error:
            raise InputError(str(error)) from None
    check_trained(words, grammar.vocabulary, name)
    return grammar


def checked_lm(words: AnyWordModels, lm: NGram | str | PathLike[str]) -> NGram:
    """The n-gram model, or that of a file. Some of its words must have models."""
    name = "the language model"
    if not isinstance(lm, NGram):
        name, lm = str(lm), read_lm(lm)
    if all(words.missing([word]) for word in lm.vocabulary):
        raise InputError(f"{name}: has none of the words that the model {_knowledge(words)}")
    return lm


def read_lm(path: str | PathLike[str]) -> NGram:
    try:
        return NGram.read(Path(path))
    except NGramError as error:
        raise InputError(str(error)) from None


def read_pronunciations(given: Mapping[str, Any] | str | PathLike[str], keep_stress: bool = False) -> Pronunciations:
    try:
        if not isinstance(given, Mapping):
            return Pronunciations.read(given, keep_stress)
        return Pronunciations(given) if keep_stress else Pronunciations(given).without_stress()
    except PronunciationError as error:
        raise InputError(str(error)) from None


def with_words(words: AnyWordModels, given: Mapping[str, Any] | str | PathLike[str]) -> SubwordModels:
    """With the pronunciations that are `given`, or those of a file. All their units must have models."""
    name = "the pronunciations" if isinstance(given, Mapping) else given
    if not isinstance(words, SubwordModels):
        raise InputError(f"{name}: the model is of whole words; one that is trained with units=phones takes new ones")
    known = words.units.vocabulary[:-1]
    more = read_pronunciations(given, keep_stress=any(unit[-1].isdigit() for unit in known))
    if unknown := [unit for unit in more.units if unit not in known]:
        word = next(word for word, ways in more.items() if any(unknown[0] in way.units for way in ways))
        raise InputError(f"{name}: {word!r} has the unit {unknown[0]!r}, but the model's are {' '.join(known)}")
    return words.with_pronunciations(more)


def check_trained(models: AnyWordModels, words: Iterable[str], name: str) -> None:
    """Refuse `words`, which come from `name`, if there is any that has no model."""
    if not (unknown := models.missing(dict.fromkeys(words))):
        return
    if isinstance(models, SubwordModels):
        raise InputError(f"{name}: the model can't spell {quoted(unknown)} in its units: give their pronunciations")
    raise InputError(f"{name}: the model was not trained on {quoted(unknown)}; it knows {quoted(models.vocabulary)}")


def quoted(words: Iterable[str]) -> str:
    """The first few, for a message."""
    every = list(words)
    return ", ".join(map(repr, every[:_NAMED])) + (f" and {len(every) - _NAMED} more" if len(every) > _NAMED else "")


def _knowledge(words: AnyWordModels) -> str:
    return "can spell" if isinstance(words, SubwordModels) else f"was trained on: {quoted(words.vocabulary)}"
