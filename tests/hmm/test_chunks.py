from math import inf

import pytest
import torch
from torch.testing import assert_close

from avsr_torch import hmm
from tests.hmm.oracle import KERNELS, dense, every_path, path_scores, random_graph

CUTS = [(0, 0), (0, 1), (1, 9), (9, 20)]


def problem(device, size, junctions):
    graph = random_graph(size, num_junctions=junctions, scattered=4 * size, below=size * (not junctions), above=2)
    return torch.randn(3, 20, size, dtype=torch.float64, device=device), graph.to(device), torch.tensor([20, 5, 12])


every_graph = pytest.mark.parametrize(("size", "junctions"), [(9, 0), (23, 0), (23, 3)])


def test_filtering_is_the_posterior_of_the_latest_frame(device):
    graph, scores = random_graph(3, num_junctions=1, scattered=6, above=1), torch.randn(4, 3, dtype=torch.float64)
    filtered = hmm.forward(scores[None].to(device), graph.to(device))
    for t in range(4):
        paths = every_path(scores[: t + 1], graph.with_weights(log_final=torch.zeros(3)))
        expected = torch.zeros_like(scores[0]).index_add(0, paths.states[:, -1], paths.scores.softmax(0))
        assert_close(filtered.log_filtered[0, t].cpu(), expected.log())
    assert_close(filtered.log_likelihood[0].cpu(), paths.scores.logsumexp(0))


@every_graph
def test_filtering_in_chunks_equals_filtering_at_once(device, size, junctions):
    scores, graph, lengths = problem(device, size, junctions)
    whole, carry = hmm.forward(scores, graph, lengths), None
    for start, end in CUTS:
        part = hmm.forward(scores[:, start:end], graph, (lengths - start).clamp(0, end - start), carry)
        assert_close(part.log_filtered, whole.log_filtered[:, start:end])
        carry = part.carry
    assert_close(part.log_likelihood, whole.log_likelihood)
    assert_close(carry, whole.carry)


@every_graph
def test_viterbi_in_chunks_equals_viterbi_at_once(device, size, junctions):
    scores, graph, lengths = problem(device, size, junctions)
    pointers, carry = [], None
    for start, end in CUTS:
        chunk, carry = hmm.viterbi_forward(scores[:, start:end], graph, (lengths - start).clamp(0, end - start), carry)
        pointers.append(chunk)
    best, last_states = (carry.log_scores + graph.log_final).max(1)
    states, arcs = hmm.backtrace(torch.cat(pointers, 1), graph, last_states, lengths)
    whole = hmm.viterbi(scores, graph, lengths)
    assert_close(carry.log_offset + best, whole.score)
    for b, length in enumerate(lengths):
        path = states[None, b, :length].cpu(), arcs[None, b, :length].cpu()
        assert_close(path_scores(scores[b, :length].cpu(), graph.to("cpu"), *path)[0], whole.score[b].cpu())
        assert (states[b, length:] == -1).all()


def test_a_sequence_may_start_later_than_its_batch(device):
    scores, graph = torch.randn(2, 5, 4, device=device), dense(4).to(device)
    for function in hmm.forward, hmm.viterbi_forward:
        late = function(scores, graph, None, function(scores, graph, [5, 0]).carry).carry
        assert_close([x[1] for x in late], [x[1] for x in function(scores, graph).carry])


@pytest.mark.parametrize("backend", KERNELS)
def test_a_long_past_costs_no_precision(device):
    scores, graph = torch.randn(1, 50, 7, device=device), dense(7).to(device)
    for function in hmm.forward, hmm.viterbi_forward:
        carry = function(scores, graph).carry
        young, old = (
            function(scores, graph, None, carry._replace(log_offset=carry.log_offset - age)) for age in (0, 1e12)
        )
        assert torch.equal(young[0], old[0]) and old.carry.log_scores.abs().max() < 20
        assert_close(old.carry.log_offset + 1e12, young.carry.log_offset, atol=1e-3, rtol=0)


def test_a_stream_with_no_path_left_stays_at_minus_infinity(device):
    scores, graph = torch.full((1, 3, 4), -inf, device=device), dense(4).to(device)
    for function in hmm.forward, hmm.viterbi_forward:
        carry = function(torch.zeros_like(scores), graph, None, function(scores, graph).carry).carry
        assert (carry.log_scores == -inf).all() and carry.log_offset == -inf


def test_backtrace_stops_at_pointers_that_are_out_of_range(device):
    graph = dense(3).to(device)
    pointers = hmm.viterbi_forward(torch.randn(4, 5, 3, device=device), graph).backpointers
    pointers[0, 3], pointers[1, 3] = 10**9, -(10**9)
    states, _ = hmm.backtrace(pointers, graph, torch.tensor([0, 0, 3, -1]))
    assert (states >= 0).tolist() == [[False] * 3 + [True] * 2] * 2 + [[False] * 5] * 2
