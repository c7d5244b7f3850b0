"""Graphs and scores to run inference on. Scores are uniform in [-3, 0], and every state may end a sequence."""

from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.hmm import Graph
from avsr_torch.language import Grammar, WordModels

GRID = """#JSGF V1.0; grammar grid;
public <sentence> = (bin | lay | place | set) (blue | green | red | white) (at | by | in | with)
    (a | b | c | d | e | f | g | h | i | j | k | l | m | n | o | p | q | r | s | t | u | v | x | y | z)
    (zero | one | two | three | four | five | six | seven | eight | nine) (again | now | please | soon);"""


class Workload(NamedTuple):
    scores: Tensor  # [B, T, P]
    graph: Graph
    lengths: Tensor | None


def workload(graph, batch, frames, ragged=False, dtype=torch.float32):
    scores = -3 * torch.rand(batch, frames, graph.structure.num_columns, dtype=dtype)
    lengths = torch.linspace(frames // 4, frames, batch).long()[torch.randperm(batch)] if ragged else None
    return Workload(scores, graph.to(dtype), lengths)


def chain(size, steps=(0.7, 0.3)):
    transitions = sum(torch.full((size - k,), step).diag(k) for k, step in enumerate(steps))
    return Graph.from_dense((transitions / transitions.sum(1, keepdim=True)).log(), torch.eye(size)[0].log())


def chains(batch, fewest, most):
    """One chain for each sequence, each with a size and weights of its own."""
    sizes, stays = torch.linspace(fewest, most, batch).long().tolist(), (0.5 + 0.4 * torch.rand(batch)).tolist()
    return Graph.stack([chain(size, (stay, 1 - stay)) for size, stay in zip(sizes, stays, strict=True)])


def dense(size):
    rows = torch.distributions.Dirichlet(torch.ones(size)).sample((size + 1,)).log()
    return Graph.from_dense(rows[1:], rows[0])


def band(size, reach):
    """A pitch tracker's transitions: a triangle around the present bin."""
    weights = (reach + 1 - (torch.arange(size)[:, None] - torch.arange(size)).abs()).clamp(min=0)
    return Graph.from_dense((weights / weights.sum(1, keepdim=True)).log(), torch.zeros(size).log_softmax(0))


@torch.no_grad()
def words(grammar, states=8):
    """A recogniser's graph, with junctions, skip arcs and tied silence."""
    graph = WordModels(dict.fromkeys(grammar.vocabulary, states)).lexicon().expand(grammar).graph
    return graph.with_weights(log_final=torch.zeros(graph.num_states))


def grid():
    return words(Grammar.from_jsgf(GRID))


def word_loop(size):
    return words(Grammar.word_loop(f"word{i}" for i in range(size)))


def as_matrices(graph):
    """Return the log initial weights [G, S] and log transitions [G, S, S] in float64, with junctions multiplied out."""
    source, target, index = map(torch.atleast_2d, (graph.source, graph.target, graph.weight_index))
    weights = torch.atleast_2d(graph.log_weights).double().gather(1, index).where(source >= 0, -inf).exp()
    states, nodes = graph.num_states, graph.num_states + graph.num_junctions
    full = weights.new_zeros(len(source), nodes * nodes).scatter_add(1, (source * nodes + target).clamp(min=0), weights)
    full = full.view(-1, nodes, nodes)
    transitions = full[:, :states, :states] + full[:, :states, states:] @ full[:, states:, :states]
    return torch.atleast_2d(graph.log_initial).double(), transitions.log()
