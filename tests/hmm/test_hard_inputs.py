"""Inputs that break other implementations."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.hmm import Graph
from tests.hmm.oracle import KERNELS, by_reference, chain, dense, leaves, random_graph, with_gradients

TASKS = {
    "likelihood": hmm.log_likelihood,
    "posteriors": hmm.posteriors,
    "viterbi": lambda *arguments: hmm.viterbi(*arguments).score,
}
every_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
every_shape = pytest.mark.parametrize("make", [chain, dense])


@every_task
def test_what_is_forbidden_has_a_gradient_of_exactly_zero(device, task):
    graph = chain(5).to(device)
    scores = torch.randn(2, 9, 5, device=device)
    scores[:, 4, 2] = -inf
    result, of_scores, *of_weights = with_gradients(task, scores, graph)
    assert all(x.isfinite().all() for x in (result, of_scores, *of_weights))
    assert not of_scores[:, 4, 2].any() and not of_scores[:, :5].triu(1).any()
    for gradient, weights in zip(of_weights, (graph.log_weights, graph.log_initial, graph.log_final), strict=True):
        assert not gradient[weights.cpu() == -inf].any()


@pytest.mark.parametrize("behind", [50.0, 1000.0, 1e5])
@pytest.mark.parametrize("size", [1, 7, 20])
def test_the_only_path_that_can_finish_may_fall_far_behind(device, size, behind):
    """Two fully connected halves that never meet. The one that can end loses all its ground in one frame."""
    half = torch.full((size, size), 1 / size)
    final = torch.cat([torch.full((size,), -inf), torch.zeros(size)])
    graph = Graph.from_dense(torch.block_diag(half, half).log(), half[0].repeat(2).log(), final).to(device)
    scores = torch.zeros(5, 12, 2 * size, device=device)
    scores[:, 5, size:] = -behind
    total, of_scores, of_arcs, _, _ = with_gradients(lambda *x: hmm.log_likelihood(*x).sum(), scores, graph)
    assert total.item() == pytest.approx(-5 * behind, rel=1e-6)
    assert_close(hmm.log_likelihood(scores, graph), torch.full((5,), -behind, device=device))
    assert_close(hmm.posteriors(scores, graph).cpu(), (final.exp() / size).expand(5, 12, -1))
    assert (of_arcs.sum() / of_scores.sum()).item() == pytest.approx(11 / 12, rel=1e-5)
    assert (hmm.viterbi(scores, graph).states >= size).all()


@every_task
def test_a_tiny_weight_in_a_full_matrix_is_not_lost(device, task):
    log_transitions = torch.full((8, 8), -300.0).fill_diagonal_(0)
    graph = Graph.from_dense(log_transitions, torch.eye(8)[0].log(), torch.eye(8)[7].log()).to(device)
    scores = torch.randn(4, 10, 8, device=device)
    expected = by_reference(lambda *x: with_gradients(task, *x))(scores, graph)
    assert_close(with_gradients(task, scores, graph), expected, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("level", [-100.0, 1000.0])
@every_shape
@pytest.mark.parametrize("backend", KERNELS)
def test_float32_holds_over_100_000_frames(device, make, level):
    scores, graph = level + 3 * torch.randn(1, 100_000, 12, device=device), make(12).to(device)
    assert_close(hmm.posteriors(scores, graph).double(), hmm.posteriors(scores.double(), graph), atol=1e-3, rtol=0)
    for task in hmm.log_likelihood, TASKS["viterbi"]:
        assert_close(task(scores, graph).double(), task(scores.double(), graph), atol=0, rtol=1e-6)
    counts, expected = (with_gradients(hmm.log_likelihood, x, graph)[2] for x in (scores, scores.double()))
    assert_close(counts, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("mask", [-1e9, -1e30, torch.finfo().min])
@every_shape
@every_task
def test_a_huge_negative_number_masks_as_well_as_minus_infinity(device, task, make, mask):
    scores, graph = torch.randn(3, 30, 9, device=device), make(9).to(device)
    masked = (torch.arange(30, device=device) % 4 == 2)[:, None] & (torch.arange(9, device=device) % 3 == 2)
    expected = with_gradients(task, scores.masked_fill(masked, -inf), graph)
    assert_close(with_gradients(task, scores.masked_fill(masked, mask), graph), expected, atol=1e-4, rtol=1e-5)


@every_task
@pytest.mark.parametrize("size", [7, 37])
def test_padding_of_nan_and_sequences_of_no_or_one_frame_change_nothing(device, task, size):
    graph, lengths = dense(size).to(device), [6, 0, 1, 4, 0]
    scores = torch.randn(5, 6, size, device=device)
    scores[torch.arange(6) >= torch.tensor(lengths)[:, None]] = nan
    for sequence, length in enumerate(lengths):

        def one(scores, graph, lengths, index, length=length):
            result = task(scores, graph, lengths)[index]
            return result[:length] if result.ndim else result

        result, of_scores, *rest = with_gradients(lambda *x, b=sequence: one(*x, b), scores, graph, lengths)
        alone = with_gradients(lambda *x: one(*x, 0), scores[None, sequence, :length], graph)
        assert_close([result, of_scores[None, sequence, :length], *rest], alone, atol=1e-5, rtol=1e-5)
        assert not of_scores[sequence, length:].any()
    assert not hmm.posteriors(scores, graph, lengths)[scores.isnan()].any()


def test_no_frames_are_certain_unless_the_graph_needs_some(device):
    for scores, lengths in (torch.zeros(2, 0, 3, device=device), None), (torch.zeros(2, 4, 3, device=device), [0, 0]):
        for task in hmm.log_likelihood, TASKS["viterbi"]:
            assert task(scores, dense(3).to(device), lengths).tolist() == [0, 0]
            assert task(scores, chain(3).to(device), lengths).tolist() == [-inf, -inf]


@every_task
def test_an_empty_batch_gives_empty_results(device, task):
    result, of_scores, of_weights, _, _ = with_gradients(task, torch.zeros(0, 4, 3, device=device), dense(3).to(device))
    assert len(result) == len(of_scores) == 0 and not of_weights.any()


@every_task
def test_a_graph_with_no_arcs_holds_one_frame(device, task):
    graph = Graph.from_arcs([], [], torch.zeros(0), torch.zeros(2)).to(device)
    scores = torch.tensor([0.0, -inf], device=device).expand(2, 3, 2)
    expected = [[[1, 0], [0, 0], [0, 0]], [[0, 0]] * 3] if task is hmm.posteriors else [0, -inf]
    assert with_gradients(task, scores, graph, [1, 3])[0].tolist() == expected


def test_a_sequence_too_short_for_its_graph_harms_no_other(device):
    scores, graph = torch.randn(3, 8, 5, device=device), chain(5).to(device)
    tensors, learned = leaves(scores, graph)
    totals = hmm.log_likelihood(tensors[0], learned, [8, 4, 6])
    assert totals[1] == -inf and not hmm.posteriors(scores, graph, [8, 4, 6])[1].any()
    assert (hmm.viterbi(scores, graph, [8, 4, 6]).states[1] == -1).all()
    # The square sends an infinite gradient back to the impossible sequence.
    gradients = torch.autograd.grad(totals.square().sum(), tensors)
    others = hmm.log_likelihood(tensors[0][::2], learned, [8, 6])
    assert_close(gradients, torch.autograd.grad(others.square().sum(), tensors))


@pytest.mark.parametrize("bad", [nan, inf])
@pytest.mark.parametrize("where", range(4), ids=["scores", "arcs", "initial", "final"])
@pytest.mark.parametrize("size", [8, 21])
@every_task
def test_a_bad_value_spoils_its_own_sequence_and_no_other(device, task, size, where, bad):
    graph = dense(size).to(device)
    sound = [torch.randn(6, 7, size, device=device), graph.log_weights, graph.log_initial, graph.log_final]
    if where:
        sound[where] = sound[where].repeat(6, 1)
    spoiled = [x.clone() for x in sound]
    spoiled[where][1].view(-1)[3] = bad
    assert task(spoiled[0], graph.with_weights(*spoiled[1:]))[1].isnan().all()
    assert (hmm.viterbi(spoiled[0], graph.with_weights(*spoiled[1:])).states[1] == -1).all()
    results, expected = (
        with_gradients(lambda *x: task(*x)[[0, 2, 3, 4, 5]], scores, graph.with_weights(*weights))
        for scores, *weights in (spoiled, sound)
    )
    assert_close(results, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@every_task
def test_low_precision_accumulates_in_float32(device, task, dtype):
    scores, graph = (torch.randn(2, 200, 6, device=device) - 500).to(dtype), dense(6).to(device, dtype)
    result = task(scores.requires_grad_(), graph)
    assert result.dtype == torch.float32 and torch.equal(result, task(scores.float(), graph.to(torch.float32)))
    assert torch.autograd.grad(result.square().sum().log(), scores)[0].isfinite().all()


@every_task
def test_autocast_and_tf32_change_nothing(device, task):
    scores, graph = torch.randn(2, 20, 18, device=device), dense(18).to(device)
    expected, precision = with_gradients(task, scores, graph), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            assert_close(with_gradients(task, scores, graph), expected)
    finally:
        torch.set_float32_matmul_precision(precision)


@every_task
def test_strided_inputs_are_read_right_and_never_written(device, task):
    graph = random_graph(19, num_columns=5, num_junctions=2, scattered=40, above=1).to(device, torch.float32)
    scores, lengths = (
        torch.randn(10, 12, 3, device=device).permute(2, 1, 0)[..., ::2],
        torch.tensor([12, 0, 5, 0, 9])[::2],
    )
    graph = graph.with_weights(log_initial=graph.log_initial.repeat_interleave(2)[::2])
    tensors = scores, lengths, graph.log_weights, graph.log_initial, graph.log_final
    copies = [x.clone(memory_format=torch.contiguous_format) for x in tensors]
    assert torch.equal(task(scores, graph, lengths), task(copies[0], graph.with_weights(*copies[2:]), copies[1]))
    assert all(map(torch.equal, tensors, copies))


@pytest.mark.parametrize(("batch", "size"), [(16, 3), (2, 20)])
@pytest.mark.parametrize("best", [-1e9, 1e9])
def test_an_outlier_frame_leaves_its_neighbours_exact(device, best, batch, size):
    graph, scores = dense(size).to(device), torch.randn(batch, 9, size, device=device)
    scores[:, 4], scores[:, 4, 1] = -inf, 0
    outlier = scores.clone()
    outlier[:, 4], outlier[:, 4, 1] = best - 1e8, best
    assert hmm.viterbi(outlier, graph).states.equal(hmm.viterbi(scores, graph).states)
    assert_close(hmm.log_likelihood(outlier, graph), hmm.log_likelihood(scores, graph) + best)
    expected = with_gradients(hmm.posteriors, scores, graph)
    assert_close(with_gradients(hmm.posteriors, outlier, graph), expected, atol=1e-4, rtol=1e-4)
