"""A lexicon's arcs as the beam search reads them, with the language's weights looked ahead."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from avsr_torch.decoding.boosting import FORESEEN
from avsr_torch.language.automaton import UNKNOWN
from avsr_torch.language.composition import Composition, matches
from avsr_torch.language.lexicon_graph import LexiconGraph

_ARC = np.dtype(
    [
        ("log_weight", "f8"),  # with the change in what the language is expected to charge
        ("log_expected", "f8"),  # that, for the entry which the arc opens, or for its `span`
        ("column", "i4"),  # of the target, or -1 for a junction
        ("target", "i4"),
        ("opens", "i4"),  # an entry, or -1
        ("writes", "i4"),  # a row of `hashes`
        ("span", "i4"),  # a number for the target's range of spellings, if the context is looked up for that; or -1
        ("closes", "?"),
    ],
    align=True,
)
_BASE, _MODULUS = 0x100000001B3, 1 << 64  # FNV's prime
NO_HASHES = np.zeros((0, 2), np.int64)


class Successors(NamedTuple):
    """The spellings of the words that each node of an n-gram model has an arc for, but for the unigrams' node."""

    firsts: np.ndarray  # [N + 1] int64, or empty where only unigrams are looked ahead
    spellings: np.ndarray  # int32, rising for each node
    log_weights: np.ndarray  # float32


UNIGRAMS_ONLY = Successors(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


class Plan(NamedTuple):
    arcs: (
        np.ndarray
    )  # [A]: each node's in the order of their columns; with `successors`, of their weights, highest first
    log_most: np.ndarray  # [S + J]: the highest weight of each node's arcs; infinite if one leads to a junction
    hashes: np.ndarray  # [n, 2] int64, if `nbest` is over 1: writing a string multiplies a text's hash, and adds to it
    beam: float
    max_active: int
    nbest: int
    successors: Successors = UNIGRAMS_ONLY


def successors(composition: Composition) -> Successors:
    """What it takes to look ahead in each context."""
    automaton, spelled = composition.automaton, composition.tables.main.numbers[composition.lexicon.spellings]
    arcs, spellings = matches(automaton.words[automaton.first_arcs[1] :], spelled)
    arcs += automaton.first_arcs[1]
    keys = automaton.sources[arcs] * len(spelled) + spellings
    order = keys.argsort()
    firsts = arcs.searchsorted(automaton.first_arcs)
    return Successors(firsts, spellings[order].astype(np.int32), automaton.log_weights[arcs[order]].astype(np.float32))


def planned_arcs(
    composition: Composition, word_penalty: float, in_context: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """A plan's `arcs` and `log_most`.

    A state of the prefix tree is charged at once for the likeliest word below it (Steinbiss et al., 1994): by its
    unigram, which the search corrects from the `successors` if it looks ahead `in_context`.
    """
    lexicon, tables = composition.lexicon, composition.lexicon.tables
    expected = np.append(_expected(composition), 0.0)  # the last is for entry -1
    ahead, in_tree = np.zeros(len(tables.entries)), tables.ranges[:, 0] >= 0
    if in_tree.any():
        ranges = tables.ranges[in_tree].ravel()
        ahead[in_tree] = np.maximum.reduceat(expected[np.append(lexicon.spellings, -1)], ranges)[::2]
    arcs, opened = np.zeros(len(tables.targets), _ARC), lexicon.opened
    own = lexicon.log_weights.detach().cpu().double().numpy() - word_penalty * lexicon.spoken[opened]
    arcs["log_weight"] = own + ahead[tables.targets] + expected[opened] - ahead[lexicon.sources]
    arcs["log_expected"], arcs["target"], arcs["opens"] = expected[opened], tables.targets, opened
    arcs["column"] = np.append(tables.columns, -1)[tables.targets.clip(max=lexicon.num_states)]
    arcs["closes"], arcs["writes"] = lexicon.closed, _writes(lexicon, arcs["column"])
    arcs["span"] = -1
    if in_context:
        spans = np.unique(tables.ranges.view(np.int64).ravel(), return_inverse=True)[1]
        narrows = in_tree[tables.targets] & (spans[tables.targets] != spans[lexicon.sources])
        arcs["span"][narrows], arcs["log_expected"][narrows] = (x[tables.targets[narrows]] for x in (spans, ahead))
        return arcs.take(np.lexsort((-arcs["log_weight"], lexicon.sources))), np.zeros(0)
    log_most = np.full(len(ahead), -np.inf)
    np.maximum.at(log_most, lexicon.sources, np.where(arcs["column"] < 0, np.inf, arcs["log_weight"]))
    return arcs.take(np.argsort((lexicon.sources.astype(np.int64) << 32) + arcs["column"], kind="stable")), log_most


def text_hashes(lexicon: LexiconGraph) -> np.ndarray:
    """The polynomial hash of all that an arc can write. A text then has one hash, however its words were found."""
    names = [f"{name} " if spoken else "" for name, spoken in zip(lexicon.names, lexicon.spoken, strict=False)]
    return _hashes([*names, *lexicon.letters, *(f"{letters} " for letters in lexicon.letters), ""])


def _writes(lexicon: LexiconGraph, columns: np.ndarray) -> np.ndarray:
    if not lexicon.letters or UNKNOWN not in lexicon.names:
        return lexicon.opened
    unknown, targets = lexicon.names.index(UNKNOWN), lexicon.tables.targets
    spelled = np.append(lexicon.spellings, -1)[lexicon.tables.ranges[targets, 0]] == unknown
    letters = len(lexicon.names) + columns
    writes = np.where(spelled & (columns >= 0) & (targets != lexicon.sources), letters, lexicon.opened)
    return np.where(lexicon.opened == unknown, letters + len(lexicon.letters), writes)


def _hashes(strings: Sequence[str]) -> np.ndarray:
    rows = [
        (pow(_BASE, len(each), _MODULUS), reduce(lambda total, char: total * _BASE + ord(char), each, 0) % _MODULUS)
        for each in strings
    ]
    return np.array(rows, np.uint64).view(np.int64)


def _expected(composition: Composition) -> np.ndarray:
    """For each entry, its unigram weight under an n-gram model, and a share of the most that it can be boosted."""
    main, boost = composition.tables.main, composition.tables.boost
    bonuses = np.zeros(len(composition.boost.vocabulary) + 1)
    np.maximum.at(bonuses, boost.words, FORESEEN * boost.log_weights)
    return (
        composition.weight * np.append(composition.automaton.log_unigrams, 0.0)[main.numbers] + bonuses[boost.numbers]
    )
