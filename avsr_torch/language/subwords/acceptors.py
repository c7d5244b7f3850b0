"""Grammars and vocabularies, spelled out as automata whose edges are units. These know nothing of contexts yet."""

from collections.abc import Callable, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np

from avsr_torch.language.grammar import Grammar
from avsr_torch.language.lexicon_graph import LOG_PAUSE, TAIL
from avsr_torch.language.subwords.spelling import Spelling
from avsr_torch.language.subwords.tying import FIRST, LAST


class Acceptor(NamedTuple):
    """E edges between N nodes. Silence comes before a start, and after an end."""

    sources: np.ndarray  # [E]
    targets: np.ndarray  # [E]
    units: np.ndarray  # [E]
    places: np.ndarray  # [E], in the word
    entries: np.ndarray  # [E]: the word, as in `LexiconTables`
    log_weights: np.ndarray  # [E]
    starts: np.ndarray  # nodes
    log_final: np.ndarray  # [N]
    meets: np.ndarray  # [N]: whether paths meet there in junctions. Elsewhere arcs join each way in to each way out.


def of_grammars(
    grammars: Sequence[Grammar], spell: Callable[[str], list[Spelling]], silence: int, word_penalty: float, meet: bool
) -> Acceptor:
    """The grammars side by side, in the order of their starts, with an optional silence at each of their nodes.

    An edge's entry is its word's place in the grammar's vocabulary, or one past its end for silence.
    """
    edges: list[tuple[int, int, int, int, int, float]] = []
    log_final: list[float] = []
    starts, meets = [], []
    for grammar in grammars:
        start, numbers = len(log_final), {word: number for number, word in enumerate(grammar.vocabulary)}
        starts.append(start)
        log_final += grammar.log_final
        meets += [meet] * grammar.num_nodes
        leaving: list[list] = [[] for _ in range(grammar.num_nodes)]
        for arc in grammar.arcs:
            leaving[arc.source].append(arc)
        for node, arcs in enumerate(leaving, start):
            edges.append((node, node, silence, FIRST | LAST, len(numbers), LOG_PAUSE))
            for _, target, word, log_word in arcs:
                for units, log_way in spell(word):
                    source, place, log_weight = node, FIRST, log_word + log_way - word_penalty
                    for unit in units[:-1]:
                        edges.append((source, len(log_final), unit, place, numbers[word], log_weight))
                        source, place, log_weight = len(log_final), 0, 0.0
                        log_final.append(-inf)
                        meets.append(False)
                    edges.append((source, start + target, units[-1], place | LAST, numbers[word], log_weight))
    return Acceptor._make(map(np.array, [*zip(*edges, strict=True), starts, log_final, meets]))


def of_vocabulary(words: Sequence[list[Spelling]]) -> tuple[Acceptor, np.ndarray, np.ndarray]:
    """A loop through node 0 over a prefix tree. Also each edge's range of spellings `[E, 2]`, and their words.

    A unit's HMM depends on the next unit, so words share an edge only if they share the next one too. From where it
    shares none, a word is known. Its last unit has an HMM for each unit that may follow, and words that end in the
    same two units share those, as a `TAIL`. Words of one or two units are known at their last, since all that can
    begin a word is tried so often.
    """
    spellings = sorted((units, entry, log_weight) for entry, ways in enumerate(words) for units, log_weight in ways)
    lengths = np.array([len(each[0]) for each in spellings])
    entries, log_ways = (np.array([each[field] for each in spellings]) for field in (1, 2))
    units = np.full((len(spellings), max(lengths.max(), 2)), -1)
    units[np.arange(units.shape[1]) < lengths[:, None]] = list(chain.from_iterable(each[0] for each in spellings))

    rows, longer = np.arange(len(spellings)), lengths > 2
    endings, tails = np.unique(units[rows[longer, None], lengths[longer, None] - [2, 1]], axis=0, return_inverse=True)
    ends = np.zeros(len(spellings), np.int64)  # the node at which each word's own edges end
    ends[longer] = 1 + tails
    parts: list[tuple] = [(1 + np.arange(len(endings)), 0, endings[:, 1], LAST, TAIL, 0.0, -1, -1)]
    reached, known, nodes = np.zeros(len(spellings), np.int64), np.zeros(len(spellings), bool), 1 + len(endings)
    for depth in range((edge_counts := lengths - longer).max()):
        rows = rows[edge_counts[rows] > depth]
        prefixes, last = units[rows, : depth + 2], edge_counts[rows] == depth + 1
        begins = np.r_[True, (prefixes[1:] != prefixes[:-1]).any(1) | last[:-1]]
        first, final = rows[begins], rows[np.r_[begins[1:], True]]
        own, targets = first == final, np.where(last[begins], ends[first], nodes + np.arange(len(first)))
        place = FIRST * (depth == 0) + LAST * (lengths[first] == depth + 1)
        log_weights = np.where(own & ~known[first], log_ways[first], 0.0)
        spans = np.where(own, -1, [first, final + 1])
        parts.append((reached[first], targets, units[first, depth], place, np.where(own, entries[first], -1)))
        parts[-1] += log_weights, *spans
        reached[rows], known[first[own]], nodes = targets[begins.cumsum() - 1], True, nodes + len(first)
    *edges, firsts, finals = map(np.concatenate, zip(*(np.broadcast_arrays(*part) for part in parts), strict=True))
    numbers = np.arange(nodes)
    acceptor = Acceptor._make([*edges, numbers[:1], np.where(numbers == 0, 0.0, -inf), numbers <= len(endings)])
    return acceptor, np.column_stack([firsts, finals]), entries.astype(np.int32)
