"""Arcs arranged for vector instructions.

Nodes lie in a row of 16-lane *blocks*: first the states, and from the next whole block the junctions. The arcs into
a block are packed into *slots* of at most one arc a lane, whose tails can be read in one instruction. In a *diagonal*
block they are 16 neighbouring nodes, which suits chains and bands; in a *broadcast* block they are one node, which
suits dense graphs. Each block takes the form that needs fewer slots, so cost follows the number of arcs.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from avsr_torch.hmm.kernels.cpu.launch import inlined, kernel
from avsr_torch.hmm.kernels.cpu.simd import LANES


class Plan(NamedTuple):
    """One direction of G graphs."""

    starts: np.ndarray  # [G, blocks + 1]: block i owns slots starts[i] to starts[i + 1] - 1, at least one
    diagonal: np.ndarray  # [G, blocks]
    tails: np.ndarray  # [G, slots]: the place in the row that a slot reads for its first lane
    arcs: np.ndarray  # [G, slots, LANES], -1 in unused lanes
    state_blocks: int
    blocks: int
    slots: int  # the most that any graph has
    complete: bool  # every block broadcasts the same tails in the same order, as a full matrix does
    single: tuple[int, ...]  # not empty if there is one block. Its length is part of its type, so the compiler knows


def count_blocks(num_nodes: int) -> int:
    return -(-num_nodes // LANES)


def plan_forward(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> Plan:
    state_blocks = count_blocks(num_states)
    blocks = state_blocks + count_blocks(num_junctions)
    tail, head = source.numpy(), target.numpy()
    if num_junctions:
        tail, head = (np.where(end < num_states, end, end + state_blocks * LANES - num_states) for end in (tail, head))
    size, num_arcs = tail.shape
    starts, diagonal = np.zeros((size, blocks + 1), np.int64), np.zeros((size, blocks), np.uint8)
    slots = np.empty((size, num_arcs), np.int32)
    sizes = blocks, num_arcs, (blocks + 1) * LANES, num_arcs + blocks, num_arcs + blocks
    lists = _Lists(*(np.full(n, -1, np.int32) for n in sizes))
    _assign_slots(tail, head, lists, starts, diagonal, slots)
    most = int(starts[:, -1].max(initial=0))
    tails, arcs = np.zeros((size, most), np.int32), np.full((size, most, LANES), -1, np.int32)
    _fill_slots(tail, head, slots, diagonal, tails, arcs)
    complete = size == 1 and not diagonal.any() and bool((np.diff(starts) * blocks == most).all())
    complete = complete and bool((tails.reshape(blocks, -1) == tails[:, : most // blocks]).all())
    return Plan(starts, diagonal, tails, arcs, state_blocks, blocks, most, complete, (1,) * (blocks == 1))


def plan_backward(source: Tensor, target: Tensor, num_states: int, num_junctions: int) -> Plan:
    return plan_forward(target, source, num_states, num_junctions)


class _Lists(NamedTuple):
    """Linked lists that end in -1: of the arcs into each block, and of a block's slots that read the same place."""

    first_arc: np.ndarray  # [blocks]
    next_arc: np.ndarray  # [A]
    first_slot: np.ndarray  # [places + LANES]
    next_slot: np.ndarray  # [A + blocks], the most slots that there can be
    used_lanes: np.ndarray  # [A + blocks]: a bit for each of a slot's lanes


@inlined
def _place(tail: int, head: int, diagonal: bool) -> int:
    return tail - head % LANES if diagonal else tail


@inlined
def _pack(
    tail: np.ndarray, head: np.ndarray, lists: _Lists, block: int, diagonal: bool, end: int, slots: np.ndarray
) -> int:
    """Give a block's arcs slots, numbered from `end`, and return the new end."""
    arc = lists.first_arc[block]
    while arc >= 0:
        key, lane = _place(tail[arc], head[arc], diagonal) + LANES, 1 << head[arc] % LANES
        slot = lists.first_slot[key]
        while slot >= 0 and lists.used_lanes[slot] & lane:  # by a parallel arc
            slot = lists.next_slot[slot]
        if slot < 0:
            slot, end = end, end + 1
            lists.next_slot[slot], lists.used_lanes[slot] = lists.first_slot[key], 0
            lists.first_slot[key] = slot
        lists.used_lanes[slot] |= lane
        slots[arc] = slot
        arc = lists.next_arc[arc]
    arc = lists.first_arc[block]
    while arc >= 0:
        lists.first_slot[_place(tail[arc], head[arc], diagonal) + LANES] = -1
        arc = lists.next_arc[arc]
    return end


@kernel
def _assign_slots(
    tails: np.ndarray, heads: np.ndarray, lists: _Lists, starts: np.ndarray, diagonal: np.ndarray, slots: np.ndarray
) -> None:
    for graph in range(len(tails)):
        tail, head = tails[graph], heads[graph]
        for arc in range(len(tail) - 1, -1, -1):
            if tail[arc] >= 0:
                lists.next_arc[arc] = lists.first_arc[head[arc] // LANES]
                lists.first_arc[head[arc] // LANES] = arc
        for block in range(diagonal.shape[1]):
            start = starts[graph, block]
            as_broadcast = _pack(tail, head, lists, block, np.bool_(False), start, slots[graph])
            end = _pack(tail, head, lists, block, np.bool_(True), start, slots[graph])
            diagonal[graph, block] = end < as_broadcast
            if end >= as_broadcast:
                end = _pack(tail, head, lists, block, np.bool_(False), start, slots[graph])
            starts[graph, block + 1], lists.first_arc[block] = max(end, start + 1), -1


@kernel
def _fill_slots(
    tails: np.ndarray, heads: np.ndarray, slots: np.ndarray, diagonal: np.ndarray, places: np.ndarray, arcs: np.ndarray
) -> None:
    for graph in range(tails.shape[0]):
        for arc in range(tails.shape[1]):
            tail, head, slot = tails[graph, arc], heads[graph, arc], slots[graph, arc]
            if tail >= 0:
                places[graph, slot] = _place(tail, head, diagonal[graph, head // LANES])
                arcs[graph, slot, head % LANES] = arc
