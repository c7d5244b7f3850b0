"""Validates an operator's arguments before a back end sees them.

Kernels check no bounds, and anyone can call a registered operator, or change a tensor after its graph was built. So
every call is checked here, against all that `interface` promises. No check of a built graph waits for a device.
"""

from math import nan

import torch
from torch import Tensor

from avsr_torch.hmm.checks import check_range, check_tensor
from avsr_torch.hmm.kernels.arcs import checked_arcs
from avsr_torch.hmm.kernels.interface import Trellis


def checked_trellis(given: Trellis) -> Trellis:
    scores, log_arcs, log_initial, log_final, lengths, resumed, source, target, columns, num_junctions = given
    dtype, device = scores.dtype, scores.device
    if scores.ndim != 3 or dtype not in (torch.float32, torch.float64):
        raise ValueError(f"scores must be float32 or float64 of shape [B, T, P], got {dtype} {list(scores.shape)}")
    size, frames, width = scores.shape
    log_initial = _rows("log_initial", log_initial, dtype, device, size, width if columns is None else "S")
    num_states = log_initial.shape[1]
    source, target, columns, num_columns = checked_arcs(source, target, columns, num_states, num_junctions)
    if width < num_columns:
        raise ValueError(f"the graph reads {num_columns} columns, got scores of shape {list(scores.shape)}")
    source = _rows("source", source, torch.int64, device, size, "A")
    log_arcs = _rows("log_arcs", log_arcs, dtype, device, size, source.shape[1])
    log_final = _rows("log_final", log_final, dtype, device, size, num_states)
    if resumed is not None:
        resumed = _exactly("resumed", resumed, torch.bool, device, size)
    lengths, bad = _checked_lengths(lengths, device, size, frames)
    if bad is not None:
        log_initial = torch.where(bad[:, None], nan, log_initial)
    return Trellis(
        scores.contiguous(), log_arcs, log_initial, log_final, lengths, resumed, source, target, columns, num_junctions
    )


def checked_values(trellis: Trellis, state_values: Tensor, arc_values: Tensor) -> tuple[Tensor, Tensor]:
    """The further arguments of `covariances`, for a trellis that is already checked."""
    dtype, device, (size, frames, _) = trellis.scores.dtype, trellis.scores.device, trellis.scores.shape
    return (
        _exactly("state_values", state_values, dtype, device, size, frames, trellis.log_initial.shape[1]),
        _exactly("arc_values", arc_values, dtype, device, size, trellis.source.shape[1]),
    )


def checked_trace(
    backpointers: Tensor, source: Tensor, last_states: Tensor, lengths: Tensor, num_states: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, int]:
    """The arguments of `backtrace`, which itself stops at a pointer or a last state that is out of range."""
    device = backpointers.device
    backpointers = _exactly("backpointers", backpointers, torch.int32, device, "B", "T", "S + J")
    size, frames, num_nodes = backpointers.shape
    if not 1 <= num_states <= num_nodes:
        raise ValueError(f"num_states must be between 1 and the backpointers' {num_nodes} nodes, got {num_states}")
    source = _rows("source", source, torch.int64, device, size, "A")
    if source.is_cpu:
        check_range("source", source, -1, num_nodes - 1)
    else:  # a check would synchronise, so an arc from no node becomes padding, where a trace stops
        source = source.where(source < num_nodes, -1)
    last_states = _exactly("last_states", last_states, torch.int64, device, size)
    return backpointers, source, last_states, _checked_lengths(lengths, device, size, frames)[0], num_states


def _exactly(name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device, *shape: int | str) -> Tensor:
    check_tensor(name, tensor, dtype, device, shape)
    return tensor.contiguous()


def _rows(name: str, tensor: Tensor, dtype: torch.dtype, device: torch.device, size: int, width: int | str) -> Tensor:
    """Require one row that the batch shares, or one for each of its sequences."""
    check_tensor(name, tensor, dtype, device, (1, width), (size, width))
    return tensor.contiguous()


def _checked_lengths(lengths: Tensor, device: torch.device, size: int, frames: int) -> tuple[Tensor, Tensor | None]:
    """Refuse bad lengths on the CPU. On a device, to avoid synchronising, replace them and say which were bad."""
    if lengths.is_cpu:
        lengths = _exactly("lengths", lengths, torch.int64, lengths.device, size)
        check_range("lengths", lengths, 0, frames)
        return lengths if lengths.device == device else lengths.to(device, non_blocking=True), None
    lengths = _exactly("lengths", lengths, torch.int64, device, size)
    bad = (lengths < 0) | (lengths > frames)
    return lengths.masked_fill(bad, frames), bad
