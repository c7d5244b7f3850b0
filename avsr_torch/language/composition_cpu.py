"""Stepping through a lexicon graph and a language together. The beam search takes the same steps, as it needs them.

A *context* is the state of the language: its node in the low 32 bits, and the node of the boosted phrases above them.
"""

from typing import Any

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel

NODE_BITS = 32
NODE_MASK = (1 << NODE_BITS) - 1


@inlined
def first_at_least(values: np.ndarray, first: int, end: int, wanted: int) -> int:
    size = end - first + 1
    while size > 1:
        half = size >> 1
        first += half * (values[np.uint64(first + half - 1)] < wanted)  # a branch would be unpredictable
        size -= half
    return first


@inlined
def _find(automaton: Any, node: int, word: int) -> tuple[int, int, float]:
    """The range of arcs that `word` takes from `node`, and the weight of backing off to them."""
    log_backoff = 0.0
    while True:
        first, end = automaton.first_arcs[node], automaton.first_arcs[node + 1]
        guess = first + word  # right where a node has one arc for each word, as the unigrams do
        if first < guess < end and automaton.words[guess - 1] < word <= automaton.words[guess]:
            first = last = guess
        else:
            first = last = first_at_least(automaton.words, first, end, word)
        while last < end and automaton.words[last] == word:
            last += 1
        if first < last or automaton.backoffs[node] < 0:
            return first, last, log_backoff
        log_backoff += automaton.log_backoffs[node]
        node = automaton.backoffs[node]


@inlined
def moves(language: Any, context: int, entry: int) -> tuple[int, int, float, int]:
    """The arcs that `entry` takes, as a range for `take`, and the weight and the boost's node that they all share."""
    boosted, log_weight = context >> NODE_BITS, 0.0
    if entry < 0 or language.main.numbers[entry] < 0:
        return -1, 0, log_weight, boosted
    if language.boost.numbers[entry] >= 0:
        first, last, log_weight = _find(language.boost, boosted, language.boost.numbers[entry])
        boosted = language.boost.targets[first] if first < last else 0
        log_weight += language.boost.log_weights[first] if first < last else 0.0
    first, last, log_backoff = _find(language.main, context & NODE_MASK, language.main.numbers[entry])
    return first, last, log_weight + language.weight * log_backoff, boosted


@inlined
def take(language: Any, context: int, arc: int, boosted: int) -> tuple[int, float]:
    """The context after one of the `moves`, and its own weight. Arc -1 stays where it is."""
    if arc < 0:
        return context, 0.0
    return boosted << NODE_BITS | language.main.targets[arc], language.weight * language.main.log_weights[arc]


@inlined
def leads_to_word(lexicon: Any, language: Any, state: int, context: int) -> bool:
    """Whether the language allows any of the words below a state of the prefix tree."""
    if len(language.first_allowed) == 0 or lexicon.ranges[state, 0] < 0:
        return True
    node = context & NODE_MASK
    end = language.first_allowed[node + 1]
    found = first_at_least(language.allowed, language.first_allowed[node], end, lexicon.ranges[state, 0])
    return found < end and language.allowed[found] < lexicon.ranges[state, 1]


@inlined
def first_slot(state: int, context: int, mask: int) -> int:
    """Where a hash table of `mask + 1` slots starts to look for a pair (multiplicative hashing)."""
    return ((state * 0x9E3779B1 + context) * 0x2545F4914F6CDD1D >> 32) & mask


@kernel
def compose(
    lexicon: Any,
    language: Any,
    slots: np.ndarray,  # a hash table of indices into `nodes`, filled with -1, with over twice as many slots
    nodes: np.ndarray,  # [room + 1, 2]: the lexicon's node, and the context
    arcs: np.ndarray,  # [room, 3]: source, target, the lexicon's arc
    log_weights: np.ndarray,  # [room]: the language's share of each arc's weight
) -> tuple[int, int]:
    """List all that can be reached from `nodes[0]`. Return the numbers of nodes and arcs, or 0 if there is no room."""
    mask, source, num_nodes, num_arcs = len(slots) - 1, 0, 1, 0
    slots[first_slot(nodes[0, 0], nodes[0, 1], mask)] = 0
    while source < num_nodes:
        state, context = nodes[source, 0], nodes[source, 1]
        for arc in range(lexicon.first_arcs[state], lexicon.first_arcs[state + 1]):
            target = lexicon.targets[arc]
            if not leads_to_word(lexicon, language, target, context):
                continue
            entry = lexicon.entries[target] if lexicon.entries[target] != lexicon.entries[state] else -1
            first, last, log_shared, boosted = moves(language, context, entry)
            for move in range(first, last):
                if num_arcs == len(arcs):
                    return 0, 0
                following, log_own = take(language, context, move, boosted)
                if not log_shared + log_own > -np.inf:
                    continue
                slot = first_slot(target, following, mask)
                while slots[slot] >= 0 and (nodes[slots[slot], 0] != target or nodes[slots[slot], 1] != following):
                    slot = (slot + 1) & mask
                if slots[slot] < 0:
                    slots[slot], nodes[num_nodes, 0], nodes[num_nodes, 1] = num_nodes, target, following
                    num_nodes += 1
                arcs[num_arcs, 0], arcs[num_arcs, 1], arcs[num_arcs, 2] = source, slots[slot], arc
                log_weights[num_arcs] = log_shared + log_own
                num_arcs += 1
        source += 1
    return num_nodes, num_arcs
