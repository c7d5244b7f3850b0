from itertools import groupby, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avsr_torch.hmm import Graph, log_likelihood, topologies, viterbi


def dense_chain(log_steps):
    """The chain whose state s takes steps with weights log_steps[s]."""
    size, reach = log_steps.shape
    matrix = log_steps.new_full((size, size), -torch.inf)
    for state, step in product(range(size), range(reach)):
        if state + step < size:
            matrix[state, state + step] = log_steps[state, step]
    ends = torch.eye(size).log()
    return Graph.from_dense(matrix, ends[0], ends[-1])


@pytest.mark.parametrize("shape", [(2,), (3,), (5, 2), (5, 4)])
def test_a_batch_of_chains_equals_each_written_as_a_matrix(shape):
    torch.manual_seed(0)
    log_steps = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    scores = torch.randn(3, 8, 5, dtype=torch.float64, requires_grad=True)
    rows = [[4, 1, 1, 0], [2], [3, 0]]
    graph = topologies.chain([row + [-7] * (4 - len(row)) for row in rows], [4, 1, 2], log_steps)
    actual = log_likelihood(scores, graph)
    expected = torch.cat(
        [
            log_likelihood(scores[b, None, :, row], dense_chain(log_steps.expand(5, -1)[row]))
            for b, row in enumerate(rows)
        ]
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (scores, log_steps)) for x in (actual, expected)))


@pytest.mark.parametrize("build", [topologies.chain, topologies.ctc])
def test_a_ragged_list_needs_no_lengths(build):
    scores = torch.randn(3, 6, 3)
    expected = log_likelihood(scores, build([[1, 2], [2, 0], [0, 0]], [2, 1, 0]))
    assert log_likelihood(scores, build([[1, 2], [2], []])).equal(expected)


def test_one_chain_serves_any_batch():
    total = log_likelihood(torch.zeros(2, 4, 3), topologies.chain(range(3)), [4, 2])
    torch.testing.assert_close(total.exp(), torch.tensor([3 / 8, 0]))


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(0, 3))
def test_ctc_matches_torch_in_value_and_gradient(seed, tokens, blank):
    torch.manual_seed(seed)
    logits = torch.randn(4, 9, 4, dtype=torch.float64, requires_grad=True)
    targets = (blank + torch.randint(1, 4, (4, tokens))) % 4
    counts, lengths = torch.randint(tokens + 1, (4,)), torch.randint(1, 10, (4,))
    padded = targets.where(torch.arange(tokens) < counts[:, None], -100)
    actual = -log_likelihood(logits.log_softmax(2), topologies.ctc(padded, counts, blank), lengths)
    arguments = logits.log_softmax(2).transpose(0, 1), targets, lengths, counts, blank, "none"
    torch.testing.assert_close(actual, torch.nn.functional.ctc_loss(*arguments))
    expected = torch.nn.functional.ctc_loss(*arguments, zero_infinity=True)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (actual, expected)))


def test_minimum_duration_sums_the_paths_whose_visits_are_long_enough():
    torch.manual_seed(0)
    matrix = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    initial, final = torch.randn(2, 3, dtype=torch.float64)
    scores, least = torch.randn(1, 6, 3, dtype=torch.float64), [2, 1, 3]
    terms = []
    for path in product(range(3), repeat=6):
        visits = [(state, len(list(run))) for state, run in groupby(path)]
        if all(count >= least[state] for state, count in visits):
            steps = matrix[path[:-1], path[1:]].sum() - sum((least[s] - 1) * matrix[s, s] for s, _ in visits)
            terms.append(initial[path[0]] + steps + scores[0, range(6), path].sum() + final[path[-1]])
    expected = torch.stack(terms).logsumexp(0)
    actual = log_likelihood(scores, topologies.minimum_duration(Graph.from_dense(matrix, initial, final), least))[0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, matrix) for x in (actual, expected)))


def test_minimum_duration_of_a_batch_equals_that_of_each_graph():
    torch.manual_seed(0)
    scores, least = torch.randn(2, 9, 3), [2, 1, 3]
    batch = topologies.minimum_duration(topologies.chain([[0, 1, 2], [2, 1, 0]], [3, 2]), least)
    each = [topologies.minimum_duration(topologies.chain(row), least) for row in ([0, 1, 2], [2, 1])]
    torch.testing.assert_close(log_likelihood(scores, batch), log_likelihood(scores, Graph.stack(each)))


def test_minimum_duration_keeps_junctions_and_labels():
    source, target = [0, 1, 0, 1, 2, 2], [0, 1, 2, 2, 0, 1]
    weights = torch.tensor([0.0, 0, -0.1, -0.1, 0, 0])
    loop = Graph.from_arcs(source, target, weights, torch.zeros(2), num_junctions=1, labels=[-1, -1, -1, -1, 7, 8])
    graph = topologies.minimum_duration(loop, 2)
    path = viterbi(torch.eye(2)[[0, 0, 1, 0, 0, 1, 1]][None] * torch.tensor([2, 1]), graph)
    assert graph.columns[path.states].tolist() == [[0, 0, 0, 0, 0, 1, 1]]
    assert path.labels.tolist() == [[-1, -1, -1, -1, -1, 8, -1]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: topologies.ctc([[1, 0]]), "must not hold the blank, 0"),
        (lambda: topologies.ctc([1, 2], [2]), r"targets must have shape \[B, U\], got \[2\]"),
        (lambda: topologies.ctc([[1, 2]], [3]), "lengths must be between 0 and 2, got 3"),
        (lambda: topologies.ctc([[1, -1]]), "must be at least 0, got -1"),
        (lambda: topologies.chain([0, 3], log_steps=torch.zeros(3, 2)), "columns must be between 0 and 2, got 3"),
        (lambda: topologies.minimum_duration(topologies.chain([0, 1]), 0), "frames must be at least 1, got 0"),
        (lambda: topologies.minimum_duration(topologies.chain([0, 1]), [2]), "each of 2 columns, got 1"),
    ],
)
def test_bad_arguments_are_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()
