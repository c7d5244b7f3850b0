"""Inference over whole sequences.

Every function takes `scores` [B, T, P], the emission log-likelihoods, a `Graph`, and optionally `lengths` [B].
Frames past a length are never read. Results are float64 for float64 scores, and otherwise float32. NaN or +inf in a
sequence's scores or weights makes its results NaN, and no other's.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm import gradients, ops  # noqa: F401 (gradients registers the derivatives)
from avsr_torch.hmm.batch import Lengths, finish_totals, make_trellis
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.tracking import wants_gradient


class BestPath(NamedTuple):
    """The most likely path of each sequence. Indices are -1 past the length, and throughout where there is no path."""

    states: Tensor  # [B, T]
    arcs: Tensor  # [B, T, 2]: the arc into a junction (-1 for a direct step), then the arc into frame t's state
    score: Tensor  # [B]: log p(frames, path); its gradient counts the scores and weights that the path uses
    labels: Tensor  # [B, T]: the label of those arcs, or -1; the later arc's if both have one


def log_likelihood(scores: Tensor, graph: Graph, lengths: Lengths = None) -> Tensor:
    """Return log p(frames) [B], the sum over all paths; -inf, with a gradient of zero, where there is none.

    Its gradient is the posteriors, summed over tied states, for the scores, and the expected counts for the graph's
    weights. Without gradients it needs O(B x S) memory. A sequence of no frames has a log-likelihood of 0 if the graph
    can end wherever it can start, and is otherwise too short.

    >>> graph = Graph.from_dense(torch.full((2, 2), 0.5).log(), torch.full((2,), 0.5).log())
    >>> log_likelihood(torch.full((1, 3, 2), -1.0), graph).round(decimals=4)
    tensor([-3.])
    """
    trellis = make_trellis(scores, graph, lengths)
    if any(map(wants_gradient, trellis[:4])):
        log_total = ops.forward_backward(*trellis, wants_gradient(trellis.log_arcs))[0]
    else:
        log_total = ops.forward(*trellis, False)[0]
    return finish_totals(log_total, trellis, lengths)


def posteriors(scores: Tensor, graph: Graph, lengths: Lengths = None) -> Tensor:
    """Return p(state at t | all frames) [B, T, S]: zero past each length and where there is no path.

    It can be differentiated once, in the scores and the graph's weights.
    """
    return ops.forward_backward(*make_trellis(scores, graph, lengths), False)[1]


def viterbi(scores: Tensor, graph: Graph, lengths: Lengths = None) -> BestPath:
    """Return the most likely path. Which of several equally good paths that is may differ between devices."""
    trellis = make_trellis(scores, graph, lengths)
    score, states, arcs = ops.viterbi(*trellis)
    return BestPath(states, arcs, finish_totals(score, trellis, lengths), arc_labels(arcs, graph))


def arc_labels(arcs: Tensor, graph: Graph) -> Tensor:
    """Return the labels [B, T] on the arcs [B, T, 2] of a path, as `BestPath.labels` has them."""
    labels = graph.structure.labels
    if labels is None:
        return arcs.new_full(arcs.shape[:2], -1)
    labels = torch.nn.functional.pad(labels, (1, 0), value=-1).expand(arcs.shape[0], -1)
    into_junction, into_state = labels.gather(1, arcs.flatten(1) + 1).view_as(arcs).unbind(2)
    return into_state.where(into_state >= 0, into_junction)
