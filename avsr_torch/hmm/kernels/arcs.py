"""The indices that kernels follow without looking: checked once, and then kept where no caller can write to them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from avsr_torch.hmm.checks import check_range, check_tensor
from avsr_torch.hmm.kernels.tables import keep_tables
from avsr_torch.hmm.tracking import version


class Arcs(NamedTuple):
    """Private, contiguous copies, laid out as in `Trellis`."""

    source: Tensor
    target: Tensor
    columns: Tensor | None
    num_columns: int  # the fewest that scores may have


class _Kept(NamedTuple):
    arcs: Arcs
    target: Tensor  # the caller's, like `columns`
    columns: Tensor | None
    stamp: tuple


# Operators take only tensors, so a graph's copies are found through its own `source` tensor and die with it.
_kept = WeakTensorKeyDictionary()


def checked_arcs(
    source: Tensor, target: Tensor, columns: Tensor | None, num_states: int, num_junctions: int, keep: bool = False
) -> Arcs:
    """Check and copy a graph's indices, which waits for their device.

    After a call with `keep`, the same tensors get the same copies at no cost, until one of them is changed in place.
    """
    stamp = num_states, num_junctions, version(source), version(target), version(columns)
    kept = _kept.get(source)
    if kept is not None and kept.target is target and kept.columns is columns:
        if kept.stamp == stamp:
            return kept.arcs
        keep = True
    arcs = _check_and_copy(source, target, columns, num_states, num_junctions)
    if keep:
        _kept[source] = _Kept(arcs, target, columns, stamp)
        keep_tables(arcs.source)
    return arcs


def _check_and_copy(
    source: Tensor, target: Tensor, columns: Tensor | None, num_states: int, num_junctions: int
) -> Arcs:
    if num_states < 1 or num_junctions < 0:
        raise ValueError(f"expected at least 1 state and 0 junctions, got {num_states} and {num_junctions}")
    device, last_node = source.device, num_states + num_junctions - 1
    check_tensor("source", source, torch.int64, device, ("G", "A"))
    check_tensor("target", target, torch.int64, device, source.shape)
    source, target = (x.clone(memory_format=torch.contiguous_format) for x in (source, target))
    padding = source == -1
    check_range("source", source, -1, last_node)
    check_range("target", target.masked_fill_(padding, 0), 0, last_node)
    target.masked_fill_(padding, -1)
    if num_junctions and (chained := torch.minimum(source, target) >= num_states).any():
        raise ValueError(
            f"junctions can't follow one another, got an arc from {source[chained][0]} to {target[chained][0]}"
        )
    if columns is None:
        return Arcs(source, target, None, num_states)
    check_tensor("columns", columns, torch.int64, device, (len(source), num_states))
    columns = columns.clone(memory_format=torch.contiguous_format)
    return Arcs(source, target, columns, check_range("columns", columns, 0) + 1)
