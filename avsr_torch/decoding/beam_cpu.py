"""Viterbi token passing (Young, Russell and Thornton, 1989) over a lexicon graph, looking up the language on the way.

A *token* is the best path so far into a node of the lexicon, in one context of the language. For an n-best list, a
pair of those has up to n tokens, whose texts differ. A *record* is written when a surviving token changes state.
An index is cast to unsigned where Numba's test for a negative one would be costly.
"""

from collections.abc import Callable
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.language import composition_cpu
from avsr_torch.language.composition_cpu import NODE_MASK, first_at_least, first_slot, leads_to_word, moves, take

_STAYED, _MOVED, _CLOSED = 0, 1, 2  # what a token did in this frame; the last is to end a segment
_FEW_ARCS = 6
# As shares of the beam, where the search looks ahead in context: how far outside it a word may be by its unigram and
# still be looked up, and how fast a beam that `max_active` has narrowed may widen again.
_SLACK, _BEAM_GROWTH = 1 / 6, 0.05

# Numba checks only a kernel's own file for changes.
_INLINED = sha256(Path(composition_cpu.__file__).read_bytes()).hexdigest()[:12]


def _kernel(function: Callable) -> Any:
    function.__qualname__ += f"_{_INLINED}"
    return kernel(function)


@inlined
def _place(tokens: Any, slots: Any, count: int, state: int, context: int, text: int, score: float, nbest: int) -> int:
    """The index of the token that a path replaces; `count` if it is a new one, or -1 if it is not good enough."""
    mask, rivals, worst = len(slots) - 1, 0, -1
    slot = first_slot(state, context, mask)
    while slots[slot] >= 0:
        other = tokens[slots[slot]]
        if other.state == state and other.context == context:
            if other.text == text:
                return slots[slot] if score > other.score else -1
            rivals += 1
            if worst < 0 or other.score < tokens[worst].score:
                worst = slots[slot]
        slot = (slot + 1) & mask
    if rivals == nbest:
        return worst if score > tokens[worst].score else -1
    slots[slot], tokens[count].slot = count, slot
    return count


@inlined
def _two_highest(frame: Any) -> tuple[int, float, float]:
    """The best column, its score, and the next score."""
    top, highest, second = 0, -inf, -inf
    for column, score in enumerate(frame):
        if score > second:
            top = column if score > highest else top
            highest, second = max(highest, score), min(highest, score)
    return top, highest, second


@inlined
def _first_reading(arcs: Any, first: int, end: int, column: int) -> int:
    """Bisect for the first arc with this column or a later one, or else the last arc."""
    size = end - first
    while size > 1:
        half = size >> 1
        first += half * (arcs[np.uint32(first + half - 1)].column < column)  # a branch would be unpredictable
        size -= half
    return first


@inlined
def _look_ahead(lexicon: Any, language: Any, successors: Any, arc: Any, node: int, memos: Any) -> Any:
    """The memo of what an n-gram model's `node` makes of the words below the target of `arc`.

    A history that has none of those words backs off at once, so that its tokens meet those of other such histories
    (Nolden, Ney and Schlueter, 2011).
    """
    memo, main = memos[first_slot(arc.span, node, len(memos) - 1)], language.main
    if memo.span == arc.span and memo.asked == node:
        return memo
    memo.span, memo.asked, memo.node, memo.log_backoff = arc.span, node, -1, 0.0
    lowest, beyond = lexicon.ranges[arc.target, 0], lexicon.ranges[arc.target, 1]
    best, log_backoff = -inf, 0.0
    while node > 0:
        end = successors.firsts[node + 1]
        index = first_at_least(successors.spellings, successors.firsts[node], end, lowest)
        while index < end and successors.spellings[index] < beyond:
            if memo.node < 0:
                memo.node, memo.log_backoff = node, log_backoff
            best, index = max(best, log_backoff + language.weight * successors.log_weights[index]), index + 1
        log_backoff, node = log_backoff + language.weight * main.log_backoffs[node], main.backoffs[node]
    if memo.node < 0:
        memo.node, memo.log_backoff = 0, log_backoff
    memo.log_gain = max(best - arc.log_expected, log_backoff if node == 0 else -inf)
    return memo


@inlined
def _extend(
    lexicon: Any, language: Any, plan: Any, frame: Any, tokens: Any, active: int, slots: Any, memos: Any
) -> tuple[int, float]:
    """Write the next frame's tokens after the `active` ones. Return where they end, and their best score.

    Those in junctions are extended in their turn. It stops when `tokens` is full.
    """
    num_states, count, best, cutoff, index = len(lexicon.columns), active, -inf, -inf, -1
    top, highest, second = _two_highest(frame)
    beam, in_context = plan.beam, len(memos) > 0
    slack = _SLACK * beam if in_context else 0.0
    if in_context and active >= plan.max_active:  # a wider one would only make tokens to be dropped
        worst = inf
        for token in tokens[:active]:
            worst = min(worst, token.score)
        beam = min(beam, tokens[0].score - worst + _BEAM_GROWTH * beam)
    while index + 1 < count:
        index += 1
        token = tokens[index]
        state, context, before = token.state, token.context, token.score
        if index >= active and state < num_states:
            continue
        # Among many arcs, those that read the best column go first. With sharp scores no other can then survive.
        begin, end = lexicon.first_arcs[state], lexicon.first_arcs[state + 1]
        start, others = begin, inf
        if end - begin > _FEW_ARCS and not in_context:
            start, others = _first_reading(plan.arcs, begin, end, top), before + plan.log_most[state] + second
        for number in range(start, start + end - begin):
            arc = plan.arcs[np.uint32(number if number < end else number - end + begin)]
            if others <= cutoff and arc.column != top:
                break
            if in_context and not before + arc.log_weight + slack + highest > cutoff:
                break
            hoped = before + arc.log_weight + (frame[np.uint32(arc.column)] if arc.column >= 0 else highest)
            if not hoped + (slack if arc.span >= 0 or arc.opens >= 0 else 0.0) > cutoff or not leads_to_word(
                lexicon, language, arc.target, context
            ):
                continue
            text, shortened, log_ahead = token.text, context, token.log_ahead
            if arc.span >= 0:
                memo = _look_ahead(lexicon, language, plan.successors, arc, context & NODE_MASK, memos)
                hoped += memo.log_gain - log_ahead
                shortened, log_ahead = (context & ~NODE_MASK) | memo.node, memo.log_gain - memo.log_backoff
            elif arc.opens >= 0:
                hoped, log_ahead = hoped - log_ahead - arc.log_expected, 0.0
            if plan.nbest > 1:
                text = text * plan.hashes[arc.writes, 0] + plan.hashes[arc.writes, 1]
            step = _CLOSED if arc.closes else _MOVED if arc.target != state else _STAYED
            first, last, log_shared, boosted = moves(language, context, arc.opens)
            for move in range(first, last):
                following, log_own = take(language, shortened, move, boosted)
                score = hoped + log_shared + log_own
                if not score > cutoff:
                    continue
                if count == len(tokens):
                    return count, best
                if arc.column < 0:
                    score -= highest
                elif score > best:
                    best, cutoff = score, score - beam
                place = _place(tokens, slots, count, arc.target, following, text, score, plan.nbest)
                if place >= 0:
                    new = tokens[place]
                    new.state, new.context, new.text, new.score = arc.target, following, text, score
                    new.record, new.step, new.log_ahead = token.record, max(step, token.step), log_ahead
                    count += place == count
    return count, best


@inlined
def _most_active(tokens: Any, num_states: int, best: float, plan: Any, counts: Any) -> tuple[float, int, int]:
    """Histogram pruning: the bins per nat, the last bin to keep, and how many of its tokens there is room for."""
    worst = best
    for token in tokens:
        if token.state < num_states and token.score > best - plan.beam:
            worst = min(worst, token.score)
    scale = (len(counts) - 1) / (best - worst) if worst < best else 0.0
    counts[:] = 0
    for token in tokens:
        if token.state < num_states and token.score > best - plan.beam:
            counts[int((best - token.score) * scale)] += 1
    last, room = 0, plan.max_active
    while last < len(counts) - 1 and counts[last] < room:
        last, room = last + 1, room - counts[last]
    return scale, last, room


@_kernel
def advance(
    lexicon: Any,
    language: Any,
    plan: Any,
    scores: np.ndarray,  # [T, P]
    tokens: Any,  # the first `active` are alive
    active: int,
    slots: np.ndarray,  # a hash table of indices into `tokens`; all -1 between frames
    counts: np.ndarray,  # scratch for a histogram
    memos: Any,  # a hash table of the latest results of `_look_ahead`
    records: Any,
    written: int,
    time: int,  # of the first frame
) -> tuple[int, int, int, int]:
    """Return the frames done, the new `active` and `written`, and the room in `tokens` or `records` that is lacking."""
    num_states = len(lexicon.columns)
    for done in range(len(scores)):
        count, best = _extend(lexicon, language, plan, scores[done], tokens, active, slots, memos)
        for index in range(active, count):
            slots[tokens[index].slot] = -1
        if count == len(tokens) or written + count > len(records):
            return done, active, written, count
        fresh, scale, last, room = tokens[active:count], 0.0, 1, 0
        if len(fresh) > plan.max_active:
            scale, last, room = _most_active(fresh, num_states, best, plan, counts)
        active, leader = 0, -1
        for token in fresh:
            if token.state >= num_states or not token.score > best - plan.beam:
                continue
            rank, leads = int((best - token.score) * scale) if scale > 0 else 0, leader < 0 and token.score == best
            room -= rank == last
            if not leads and (rank > last or (rank == last and room < 0)):
                continue
            if token.step != _STAYED:
                record = records[written]
                record.previous, record.state, record.context = token.record, token.state, token.context
                record.time, record.closes = time + done, token.step == _CLOSED
                token.record, token.step, written = written, _STAYED, written + 1
            leader = active if leads else leader
            tokens[active] = token
            active += 1
        if leader > 0:  # the best goes first, so that the next frame's cutoff is tight from its start
            tokens[count] = tokens[0]
            tokens[0] = tokens[leader]
            tokens[leader] = tokens[count]
    return len(scores), active, written, 0


@_kernel
def mark_ancestors(previous: np.ndarray, alive: np.ndarray) -> None:
    for record in range(len(alive) - 1, -1, -1):
        if alive[record] and previous[record] >= 0:
            alive[previous[record]] = True


@_kernel
def trace(records: Any, last: int, states: np.ndarray, ends: np.ndarray, contexts: np.ndarray) -> int:
    """Fill in the path to a record. Its segments go at the back of `ends` and `contexts`, from the index returned."""
    end, first, closes = len(states), len(states), True
    while last >= 0:
        record = records[last]
        if closes:
            first -= 1
            ends[first], contexts[first] = end, record.context
        for time in range(record.time, end):
            states[time] = record.state
        end, closes, last = record.time, record.closes, record.previous
    return first
