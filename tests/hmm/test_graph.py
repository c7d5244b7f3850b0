"""Building graphs, and the errors for what can't be one or can't be run."""

import copy
import pickle
import re
from math import inf, nan

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.hmm import Graph
from tests.hmm.oracle import chain, dense, random_graph, with_gradients

ZEROS = torch.zeros(2)


def test_stacked_graphs_give_what_each_gives_alone(device):
    graphs = [random_graph(3, 6, 2, scattered=12, above=1), chain(6).to(torch.float64), random_graph(20, 6, 1, 60)]
    graphs = [graph.to(device) for graph in graphs]
    scores = torch.randn(3, 9, 6, dtype=torch.float64, device=device)
    weights = [graph.log_weights.requires_grad_() for graph in graphs]
    stacked = Graph.stack(graphs)
    assert (stacked.batch_size, stacked.num_states, stacked.num_junctions) == (3, 20, 2)
    together = hmm.log_likelihood(scores, stacked)
    alone = torch.cat([hmm.log_likelihood(x[None], graph) for x, graph in zip(scores, graphs, strict=True)])
    assert together.isfinite().all()
    assert_close(together, alone)
    assert_close(torch.autograd.grad(together.sum(), weights), torch.autograd.grad(alone.sum(), weights))


def test_padding_arcs_may_hold_anything(device):
    source, target, index = [[0, 0, 1], [0, -1, -1]], [[0, 1, 1], [0, 99, -7]], [[0, 1, 0], [1, 99, -7]]
    initial = torch.tensor([0.0, -inf])
    graph = Graph.from_arcs(source, target, torch.tensor([-1.0, -2.0]), initial, weight_index=index).to(device)
    result, _, of_weights, _, _ = with_gradients(
        lambda *x: hmm.log_likelihood(*x)[1], torch.zeros(2, 4, 2, device=device), graph
    )
    assert result.item() == pytest.approx(-6) and of_weights[0] == 0


def test_a_matrix_costs_only_its_finite_entries_and_gets_its_gradient():
    matrix = torch.tensor([[0.5, 0.5], [0.0, 1.0]]).log().requires_grad_()
    graph = Graph.from_dense(matrix, torch.tensor([0.0, -inf]), torch.tensor([-inf, 0.0]))
    assert (graph.num_arcs, graph.source.tolist(), graph.target.tolist()) == (3, [0, 0, 1], [0, 1, 1])
    hmm.log_likelihood(torch.zeros(1, 3, 2), graph).backward()
    assert_close(matrix.grad, torch.tensor([[1 / 3, 1.0], [0.0, 2 / 3]]))


def test_each_sequence_may_have_its_own_matrix():
    matrices, scores = torch.stack([torch.eye(3).log(), torch.randn(3, 3)]), torch.randn(2, 5, 3)
    alone = [hmm.log_likelihood(scores[None, b], Graph.from_dense(matrices[b], torch.zeros(3))) for b in range(2)]
    assert_close(hmm.log_likelihood(scores, Graph.from_dense(matrices, torch.zeros(3))), torch.cat(alone))


def test_writing_to_indices_does_not_reach_the_graph():
    source = torch.tensor([0, 1])
    graph = Graph.from_arcs(source, [1, 0], ZEROS, ZEROS)
    source += 100
    graph.source.add_(100)
    assert graph.source.tolist() == [0, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_of_a_used_graph_gives_the_same_results(duplicate):
    graph, scores = random_graph(20, 4, 2, scattered=50, above=1), torch.randn(2, 6, 4)
    expected = hmm.viterbi(scores, graph)
    assert_close(hmm.viterbi(scores, duplicate(graph)), expected)


def test_modules_do_what_their_functions_do():
    arguments = torch.randn(2, 5, 3), dense(3), [5, 2]
    pairs = (hmm.LogLikelihood, hmm.log_likelihood), (hmm.Posteriors, hmm.posteriors), (hmm.Viterbi, hmm.viterbi)
    for module, function in pairs:
        assert_close(module()(*arguments), function(*arguments))


def arcs(source=(0, 1), target=(1, 0), log_weights=ZEROS, log_initial=ZEROS, **more):
    return Graph.from_arcs(source, target, log_weights, log_initial, **more)


def run(scores=None, graph=None, lengths=None):
    return hmm.log_likelihood(torch.zeros(3, 4, 2) if scores is None else scores, graph or arcs(), lengths)


MISTAKES = {
    "log_weights must be finite or -inf, got nan at [1]": lambda: arcs(log_weights=torch.tensor([0, nan])),
    "log_initial must be finite or -inf, got inf at [0]": lambda: arcs(log_initial=torch.tensor([inf, 0])),
    "log_transitions must be finite or -inf, got nan": lambda: Graph.from_dense(torch.full((2, 2), nan), ZEROS),
    "log_transitions must have shape [2, 2] or [B, 2, 2], got [2, 3]": lambda: Graph.from_dense(
        torch.zeros(2, 3), ZEROS
    ),
    "log_weights must be a floating-point tensor, got list": lambda: arcs(log_weights=[0.0, 0.0]),
    "one weight for each of the 2 arcs, got 3": lambda: arcs(log_weights=torch.zeros(3)),
    "log_final must have shape [2] or [B, 2], got [3]": lambda: arcs(log_final=torch.zeros(3)),
    "a graph needs at least one state": lambda: arcs(log_initial=torch.zeros(0)),
    "source must hold integers, got torch.float32": lambda: arcs(source=[0.0, 1.0]),
    "source must be between -1 and 1, got 2": lambda: arcs(source=[0, 2]),
    "target must be between 0 and 1, got -1": lambda: arcs(target=[0, -1]),
    "target must have shape [2] or [B, 2], got [1]": lambda: arcs(target=[0]),
    "weight_index must be between 0 and 1, got 2": lambda: arcs(weight_index=[0, 2]),
    "num_junctions must be an integer of at least 0, got 1.5": lambda: arcs(num_junctions=1.5),
    "columns must be at least 0, got -1": lambda: arcs(columns=[0, -1]),
    "junctions can't follow one another, got an arc from 2 to 3": lambda: arcs([0, 2], [2, 3], num_junctions=2),
    "log_weights must have shape [2] or [B, 2], got [3]": lambda: arcs().with_weights(torch.zeros(3)),
    "log_initial must have shape [2] or [4, 2], got [3, 2]": lambda: arcs().with_weights(
        ZEROS.repeat(4, 1), ZEROS.repeat(3, 1)
    ),
    "log_final must be on the same device as the graph (cpu), got meta": lambda: arcs(log_final=ZEROS).with_weights(
        log_final=ZEROS.to("meta")
    ),
    "stack needs at least one graph": lambda: Graph.stack([]),
    "graph 0 is a batch of 1": lambda: Graph.stack([Graph.stack([arcs()])]),
    "scores must have shape [B, T, 2], got [4, 2]": lambda: run(torch.zeros(4, 2)),
    "scores must have shape [B, T, 2], got [3, 4, 5]": lambda: run(torch.zeros(3, 4, 5)),
    "the graph reads 6 columns, got scores of shape [3, 4, 2]": lambda: run(graph=arcs(columns=[0, 5])),
    "scores must be a floating-point tensor, got torch.int64": lambda: run(torch.zeros(3, 4, 2, dtype=torch.int64)),
    "scores must be on the same device as the graph (cpu), got meta": lambda: run(torch.zeros(3, 4, 2, device="meta")),
    "the graph is for a batch of 2, got scores of shape [3, 4, 2]": lambda: run(graph=Graph.stack([arcs(), arcs()])),
    "graph must be a Graph, got Tensor": lambda: hmm.viterbi(torch.zeros(3, 4, 2), torch.zeros(2, 2)),
    "lengths must have shape [3], got [2]": lambda: run(lengths=[1, 1]),
    "lengths must hold integers, got torch.float32": lambda: run(lengths=torch.ones(3)),
    "lengths must be between 0 and 4, got 5": lambda: run(lengths=[1, 5, 1]),
    "lengths must be between 0 and 4, got -1": lambda: run(lengths=[1, -1, 1]),
    "carry.log_scores must have shape [3, 2], got [1, 2]": lambda: hmm.forward(
        torch.zeros(3, 4, 2), arcs(), None, hmm.forward(torch.zeros(1, 4, 2), arcs()).carry
    ),
    "backpointers must be torch.int32": lambda: hmm.backtrace(torch.zeros(3, 4, 2), arcs(), torch.zeros(3).long()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_told_what_was_expected_and_what_came(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        MISTAKES[message]()


def test_lengths_may_be_a_reversed_array():
    scores = torch.randn(3, 4, 2)
    assert run(scores, lengths=np.array([1, 2, 4])[::-1]).equal(run(scores, lengths=[4, 2, 1]))
