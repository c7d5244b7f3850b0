"""From a caller's scores, graph and lengths to an operator's arguments, with errors in the caller's terms."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from avsr_torch.hmm.checks import as_indices, check_device, check_floating, check_shape
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.kernels.interface import Trellis
from avsr_torch.hmm.tracking import can_inspect

Lengths = Tensor | Sequence[int] | None


def checked_lengths(name: str, frames: Tensor, graph: Graph, lengths: Lengths) -> Tensor:
    """Check that a [B, T, ...] tensor suits the graph, and return its lengths, on the CPU or on its device."""
    check_device(name, frames, "the graph", graph.device)
    size = frames.shape[0]
    if graph.batch_size is not None and graph.batch_size != size:
        raise ValueError(f"the graph is for a batch of {graph.batch_size}, got {name} of shape {list(frames.shape)}")
    if lengths is None:
        return torch.full((size,), frames.shape[1], device=frames.device)
    lengths = as_indices("lengths", lengths)
    check_shape("lengths", lengths, (size,))
    if not lengths.is_cpu:
        check_device("lengths", lengths, name, frames.device)
    return lengths


def make_trellis(scores: Tensor, graph: Graph, lengths: Lengths) -> Trellis:
    """Check the arguments, give every arc its weight, and cast to float32 unless the scores are float64."""
    if not isinstance(graph, Graph):
        raise ValueError(f"graph must be a Graph, got {type(graph).__name__}: see Graph.from_dense")
    graph.check()
    structure = graph.structure
    check_floating("scores", scores)
    check_shape("scores", scores, ("B", "T", structure.num_states if structure.columns is None else "P"))
    lengths = checked_lengths("scores", scores, graph, lengths)

    dtype = torch.float64 if scores.dtype == torch.float64 else torch.float32
    log_arcs, log_initial, log_final = (
        _cast(weights if weights.ndim == 2 else weights.unsqueeze(0), dtype)
        for weights in (graph.log_weights, graph.log_initial, graph.log_final)
    )
    # PyTorch would give a custom operator's outputs tangents of zero.
    inputs = () if torch.compiler.is_compiling() else (scores, log_arcs, log_initial, log_final)
    if any(unpack_dual(tensor).tangent is not None for tensor in inputs):
        raise NotImplementedError("forward-mode derivatives are not supported: use backward or torch.autograd.grad")
    if structure.weight_index is not None:
        size = log_arcs.shape[0] if structure.batch_size is None else structure.batch_size
        log_arcs = log_arcs.expand(size, -1).gather(1, structure.weight_index.expand(size, -1))
    return Trellis(
        _cast(scores, dtype),
        log_arcs,
        log_initial,
        log_final,
        lengths,
        None,
        structure.source,
        structure.target,
        structure.columns,
        structure.num_junctions,
    )


def finish_totals(log_total: Tensor, trellis: Trellis, lengths: Lengths) -> Tensor:
    """Cast the totals, and rule out empty sequences where the graph needs frames to reach an end."""
    log_total = log_total.to(trellis.scores.dtype)
    if lengths is None and trellis.scores.shape[1] > 0:
        return log_total
    if can_inspect(trellis.lengths) and trellis.lengths.all():
        return log_total
    needs_frames = ((trellis.log_initial > -inf) & (trellis.log_final == -inf)).any(1)
    empty = (trellis.lengths == 0).to(log_total.device, non_blocking=True)
    return log_total.masked_fill(empty & needs_frames, -inf)


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.to(dtype)  # even a `to` that does nothing slows a small call
