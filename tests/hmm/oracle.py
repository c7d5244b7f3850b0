"""Random graphs, and the two oracles: every path written out, and the reference back end in float64."""

import os
from math import inf
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from avsr_torch.hmm import Graph, kernels
from avsr_torch.hmm.kernels import reference

# Each back end, and the device that it is tested on. TRITON_INTERPRET=1 adds the GPU's kernels, slowly, on the CPU.
BACKENDS = {"reference": "cpu", "cpu": "cpu"}
if os.environ.get("TRITON_INTERPRET") == "1":
    BACKENDS["cuda"] = "cpu"
elif torch.cuda.is_available():
    BACKENDS["cuda"] = "cuda"
KERNELS = [name for name in BACKENDS if name != "reference"]


def between(lowest, highest):
    return int(torch.randint(lowest, highest + 1, ()))


def random_weights(*shape, forbidden=0.2, spread=1.0):
    return (spread * torch.randn(shape, dtype=torch.float64)).masked_fill(torch.rand(shape) < forbidden, -inf)


def random_graph(num_states, num_columns=None, num_junctions=0, scattered=0, below=0, above=0, spread=1.0):
    """A band, and `scattered` arcs anywhere, with parallel, tied, labelled and forbidden ones among them."""
    banded = torch.ones(num_states, num_states).triu(-below).tril(above).nonzero().T
    source, target = torch.cat([banded, torch.randint(num_states + num_junctions, (2, scattered))], 1)
    target = target.where(source < num_states, target % num_states)
    num_weights = max(len(source) - 2, 1)
    return Graph.from_arcs(
        source,
        target,
        random_weights(num_weights, forbidden=0.1, spread=spread),
        random_weights(num_states, spread=spread),
        random_weights(num_states, spread=spread),
        columns=num_columns and torch.randint(num_columns, (num_states,)),
        num_junctions=num_junctions,
        weight_index=torch.randperm(len(source)) % num_weights,
        labels=torch.randint(-3, 3, source.shape).clamp(min=-1),
    )


def chain(num_states):
    """It must start in the first state and end in the last."""
    allowed = torch.ones(num_states, num_states).triu().tril(1)
    return Graph.from_dense((allowed / 2).log(), torch.eye(num_states)[0].log(), torch.eye(num_states)[-1].log())


def dense(num_states):
    return Graph.from_dense(torch.randn(num_states, num_states).log_softmax(1), torch.randn(num_states).log_softmax(0))


def leaves(scores, graph):
    """Return copies that collect gradients: the scores and the three weights, and the graph made of those."""
    tensors = [
        x.detach().clone().requires_grad_() for x in (scores, graph.log_weights, graph.log_initial, graph.log_final)
    ]
    return tensors, graph.with_weights(*tensors[1:])


def with_gradients(function, scores, graph, lengths=None):
    """Return a result and the gradients of a fixed mix of its finite cells, on the CPU in float64."""
    tensors, graph = leaves(scores, graph)
    result = function(tensors[0], graph, lengths)
    mix = torch.rand(result.shape, generator=torch.Generator().manual_seed(1)).to(result)
    gradients = torch.autograd.grad(result, tensors, mix, allow_unused=True, materialize_grads=True)
    return [x.detach().cpu().double() for x in (result, *gradients)]


def by_reference(function):
    """Turn `function(scores, graph, ...)` into one that runs the reference, in float64 on the CPU."""

    def run(scores, graph, *rest):
        with patch.object(kernels, "backend_for", lambda _: reference):
            return function(scores.cpu().double(), graph.to("cpu", torch.float64), *rest)

    return run


class Paths(NamedTuple):
    """The paths of one sequence that have a finite score."""

    states: Tensor  # [N, T]
    arcs: Tensor  # [N, T, 2]
    scores: Tensor  # [N]


def every_path(scores, graph):
    """Enumerate the paths of one sequence [T, P] through a shared graph."""
    arcs, num_states = list(enumerate(zip(graph.source.tolist(), graph.target.tolist(), strict=True))), graph.num_states

    def moves(state):
        for first, (source, target) in arcs:
            if source == state and target < num_states:
                yield target, -1, first
            elif source == state:
                yield from ((end, first, second) for second, (start, end) in arcs if start == target)

    paths = [[(state, -1, -1)] for state in range(num_states)]
    for _ in range(len(scores) - 1):
        paths = [[*path, move] for path in paths for move in moves(path[-1][0])]
    table = torch.tensor(paths).view(-1, len(scores), 3)
    totals = path_scores(scores, graph, table[..., 0], table[..., 1:])
    return Paths(table[..., 0][totals > -inf], table[..., 1:][totals > -inf], totals[totals > -inf])


def path_scores(scores, graph, states, arcs):
    """Add up the weights and scores along paths [N, T] of one sequence [T, P], after checking that they join up."""
    source, target, first, second = graph.source, graph.target, arcs[:, 1:, 0], arcs[:, 1:, 1]
    assert (arcs[:, 0] == -1).all()
    assert (source[first.where(first >= 0, second)] == states[:, :-1]).all() and (target[second] == states[:, 1:]).all()
    assert ((first < 0) | (target[first] == source[second])).all()
    weights = graph.log_weights[graph.weight_index[arcs]].where(arcs >= 0, 0).sum((1, 2))
    read = scores[torch.arange(len(scores)), graph.columns[states]].sum(1)
    return graph.log_initial[states[:, 0]] + weights + read + graph.log_final[states[:, -1]]
