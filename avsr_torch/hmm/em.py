"""The E-step of Baum-Welch, on any graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm import ops
from avsr_torch.hmm.batch import Lengths, finish_totals, make_trellis
from avsr_torch.hmm.gradients import sum_by_column
from avsr_torch.hmm.graph import Graph


class Expectations(NamedTuple):
    """A sequence that has no path adds nothing to any count."""

    log_likelihood: Tensor  # [B]
    occupancy: Tensor  # [B, T, P]: the posteriors, summed over the states that read each column
    weight_counts: Tensor  # shaped as `graph.log_weights`: how often each weight is used
    initial_counts: Tensor  # shaped as `graph.log_initial`


@torch.no_grad()
def expectations(scores: Tensor, graph: Graph, lengths: Lengths = None) -> Expectations:
    """Return what an M-step needs. These equal the log-likelihood's gradients, but need no autograd."""
    trellis = make_trellis(scores, graph, lengths)
    log_total, posteriors, counts = ops.forward_backward(*trellis, True)
    weight_index, num_weights = graph.structure.weight_index, graph.log_weights.shape[-1]
    if graph.batch_size is None:
        counts = counts.sum(0, keepdim=True)
    if weight_index is not None:
        counts = counts.new_zeros(len(counts), num_weights).scatter_add_(1, weight_index.expand_as(counts), counts)
    return Expectations(
        finish_totals(log_total, trellis, lengths),
        posteriors if trellis.columns is None else sum_by_column(posteriors, trellis.columns, trellis.scores),
        counts.sum_to_size(graph.log_weights.shape),
        posteriors[:, :1].sum(1).sum_to_size(graph.log_initial.shape),
    )
