"""From an ARPA file, or from sentences, to an automaton over lower-case words."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.language.ngram.arpa import Section, read_arpa
from avsr_torch.language.ngram.estimation import estimate
from avsr_torch.language.ngram.merging import merge_words
from avsr_torch.language.ngram.trie import Trie
from avsr_torch.language.text import fold_word

_BEGIN, _END = "<s>", "</s>"


def load(path: Path, unknown: str) -> tuple[WordAutomaton, int]:
    """The automaton, whose vocabulary has the word `unknown`, and the order."""
    return _compiled(path, *read_arpa(path), unknown)


def of_sentences(sentences: Iterable[Sequence[str]], order: int, unknown: str) -> tuple[WordAutomaton, int]:
    """The same for a model that is estimated from `sentences`."""
    return _compiled(Path("the sentences"), *estimate(sentences, order, _BEGIN, _END), unknown)


def _compiled(path: Path, spellings: list[str], sections: list[Section], unknown: str) -> tuple[WordAutomaton, int]:
    words, sections[0] = _complete(list(map(fold_word, spellings)), sections[0], unknown)
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
    trie = Trie.from_sections(path, sections)
    if len(numbers) < len(words):
        trie = merge_words(trie, np.array([numbers[word] for word in words]))
    return trie.automaton(list(numbers), numbers[_BEGIN], numbers[_END]), len(trie.levels)


def _complete(words: list[str], unigrams: Section, unknown: str) -> tuple[list[str], Section]:
    """Add the markers that the file lacks. A sentence then ends for free, and an unknown word is as the rarest word."""
    lacking = [marker for marker in (_BEGIN, _END, unknown) if marker not in words]
    words = words + lacking
    log_probs = np.append(unigrams.log_probs, [0.0 if marker == _END else -np.inf for marker in lacking])
    names, possible = np.array(words, object), log_probs > -np.inf
    if not possible[names == unknown].any():
        log_probs[words.index(unknown)] = log_probs[possible & (names != _BEGIN)].min(initial=0.0)
    log_backoffs, lines = (np.pad(column, (0, len(lacking))) for column in (unigrams.log_backoffs, unigrams.lines))
    return words, Section(np.arange(len(words), dtype=np.int32)[:, None], log_probs, log_backoffs, lines)
