"""Another grammar over the words that a recogniser has learned."""

import copy
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from avsr_torch.errors import InputError
from avsr_torch.language import Grammar, GrammarError

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

_NAMED = 20  # words in one message


def with_grammar(model: "Recognizer", grammar: Grammar | str | PathLike[str]) -> "Recognizer":
    """See `Recognizer.with_grammar`."""
    name = "the grammar"
    if not isinstance(grammar, Grammar):
        try:
            name, grammar = str(grammar), Grammar.read(Path(grammar))
        except GrammarError as error:
            raise InputError(str(error)) from None
    check_trained(model, grammar.vocabulary, name)
    other = copy.copy(model)
    other.grammar = grammar
    return other


def check_trained(model: "Recognizer", words: Iterable[str], name: str) -> None:
    """Refuse `words`, which come from `name`, if there is any that the model has not learned."""
    if unknown := [word for word in dict.fromkeys(words) if word not in model.words.states]:
        known = _listed(model.words.vocabulary)
        raise InputError(f"{name}: the model was not trained on {_listed(unknown)}; it knows {known}")


def _listed(words: Iterable[str]) -> str:
    quoted = [repr(word) for word in words]
    return ", ".join(quoted[:_NAMED]) + (f" and {len(quoted) - _NAMED} more" if len(quoted) > _NAMED else "")
