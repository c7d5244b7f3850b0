"""Learns which states to tie, with a decision tree for each state of each unit (Young, Odell and Woodland, 1994).

A question asks whether the unit on the left, the unit on the right or the place in the word is in some set. The sets
of units come from clustering them, so no knowledge of the language is needed. Answers exist for contexts that were
never seen, which is what lets a new word be recognised.

*Moments* are rows of a count of frames, their sums and their sums of squares.
"""

import heapq
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from avsr_torch.language.subwords.tying import FIRST, LAST, PLACES, Tying

_VARIANCE_FLOOR = 0.01  # as a share of each feature's overall variance
_DECIMALS = 2  # of a gain in nats: questions that divide the frames alike then tie, whatever the order of the sums


class _Leaf(NamedTuple):
    unit: int
    state: int
    members: np.ndarray  # indices of the contexts that were seen
    covers: tuple[np.ndarray, ...]  # masks of the left units, the right units and the places


def grow_tree(before: Tying, codes: np.ndarray, moments: np.ndarray, leaves: int, fewest_frames: int) -> Tying:
    """A tying of the units of `before` with up to so many `leaves`, from the `moments` [C, 1 + 2 D] of `codes` [C]."""
    units, *factors, states = before.parts_of(codes)
    size, floor = len(before.sizes), _VARIANCE_FLOOR * _variances(moments.sum(0), 1e-10)
    by_state = [_totals(moments[states == state], units[states == state], size) for state in range(before.states)]
    neighbours = _ordered(np.concatenate([_clusters(each, floor) for each in (np.sum(by_state, 0), *by_state)]))
    places = np.arange(PLACES)
    questions = neighbours, neighbours, np.array([places & FIRST > 0, places & LAST > 0, *np.eye(PLACES, dtype=bool)])
    lengths = (before.columns[before.hmms[:, 0, 0, 0]] >= 0).sum(1).tolist()

    heap: list[tuple[float, int, _Leaf, int, np.ndarray]] = []
    order = count()

    def consider(leaf: _Leaf) -> None:
        own, best = moments[leaf.members], (0.0, 0, questions[0][0])
        if leaf.unit < size - 1 and (total := own.sum(0))[0] >= 2 * fewest_frames:
            for factor, sets in enumerate(questions):
                yes = sets @ _totals(own, factors[factor][leaf.members], sets.shape[1])
                usable = np.flatnonzero(np.minimum(yes[:, 0], total[0] - yes[:, 0]) >= fewest_frames)
                parts = sum(_log_likelihood(each, floor) for each in (yes[usable], total - yes[usable]))
                gains = np.round(parts - _log_likelihood(total, floor), _DECIMALS)
                if gains.max(initial=0) > best[0]:
                    best = gains.max(), factor, sets[usable[gains.argmax()]]
        heapq.heappush(heap, (-best[0], next(order), leaf, *best[1:]))

    everything = tuple(np.ones(sets.shape[1], bool) for sets in questions)
    for unit, length in enumerate(lengths):
        for state in range(length):
            consider(_Leaf(unit, state, np.flatnonzero((units == unit) & (states == state)), everything))
    while len(heap) < leaves and heap[0][0] < 0:
        *_, leaf, factor, asked = heapq.heappop(heap)
        for side in asked, ~asked:
            covers = tuple(mask & side if axis == factor else mask for axis, mask in enumerate(leaf.covers))
            consider(leaf._replace(members=leaf.members[side[factors[factor][leaf.members]]], covers=covers))

    def tables() -> Iterator[np.ndarray]:
        for unit, length in enumerate(lengths):
            table = np.zeros((size, size, PLACES, length), np.int64)
            for _, number, leaf, *_ in heap:
                if leaf.unit == unit:
                    table[..., leaf.state][np.ix_(*leaf.covers)] = number
            yield table

    return Tying.from_tables(tables())


def _totals(moments: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    totals = torch.zeros(size, moments.shape[1], dtype=torch.float64)
    return totals.index_add_(0, torch.from_numpy(groups), torch.from_numpy(moments)).numpy()


def _variances(moments: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    means, squares = np.split(moments[..., 1:] / np.maximum(moments[..., :1], 1), 2, -1)
    return np.maximum(squares - means**2, floor)


def _log_likelihood(moments: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Of the frames under their own diagonal Gaussian, but for a constant for each frame."""
    return -0.5 * moments[..., 0] * np.log(_variances(moments, floor)).sum(-1)


def _clusters(moments: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """`[sets, U]`: each unit, and each set that comes of joining the two whose union loses the least likelihood."""
    sets, moments, alive = np.eye(len(moments), dtype=bool), moments.copy(), moments[:, 0] > 0
    found, own = list(sets.copy()), _log_likelihood(moments, floor)
    losses = own[:, None] + own - _log_likelihood(moments[:, None] + moments, floor)
    while alive.sum() > 2:
        possible = np.where(np.triu(alive[:, None] & alive, 1), losses.round(_DECIMALS), np.inf)
        kept, gone = np.unravel_index(possible.argmin(), possible.shape)
        sets[kept], moments[kept], alive[gone] = sets[kept] | sets[gone], moments[kept] + moments[gone], False
        own[kept] = _log_likelihood(moments[kept], floor)
        losses[kept] = losses[:, kept] = own[kept] + own - _log_likelihood(moments[kept] + moments, floor)
        found.append(sets[kept].copy())
    return np.array(found)


def _ordered(sets: np.ndarray) -> np.ndarray:
    """The distinct sets, largest first. So of questions that tie, one wins that puts unseen units with their like."""
    distinct = np.unique(sets, axis=0)
    return distinct[np.argsort(-distinct.sum(1), kind="stable")]
