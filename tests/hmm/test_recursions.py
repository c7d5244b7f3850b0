"""Enumerated paths check every back end, the reference checks the kernels at size, and peers check from outside."""

from math import inf, nan

import pytest
import torch
from torch.nn.functional import ctc_loss, one_hot, pad
from torch.testing import assert_close

from avsr_torch import hmm
from avsr_torch.hmm import Graph
from tests.hmm.oracle import (
    KERNELS,
    between,
    by_reference,
    dense,
    every_path,
    leaves,
    path_scores,
    random_graph,
    random_weights,
    with_gradients,
)


def best_score(*arguments):
    return hmm.viterbi(*arguments).score


def enumerated(task):
    def run(scores, graph, lengths):
        results = []
        for sequence, length in zip(scores, lengths, strict=True):
            paths = every_path(sequence[:length], graph)
            if task is hmm.posteriors:
                visits = one_hot(paths.states, graph.num_states) * paths.scores.softmax(0)[:, None, None]
                results.append(pad(visits.sum(0), (0, 0, 0, len(sequence) - length)))
            else:
                totals = pad(paths.scores, (0, 1), value=-inf)
                results.append(totals.max() if task is best_score else totals.logsumexp(0))
        return torch.stack(results)

    return run


def small_problem(seed):
    torch.manual_seed(seed)
    num_states, tied = between(1, 4), seed % 2 == 1
    graph = random_graph(num_states, 3 if tied else None, between(0, 2), scattered=between(0, 7), above=between(0, 1))
    return random_weights(3, 4, 3 if tied else num_states, forbidden=0.1), graph, [4, 1, 3]


@pytest.mark.parametrize("task", [hmm.log_likelihood, hmm.posteriors])
def test_values_and_gradients_equal_those_of_every_path_written_out(device, task):
    for seed in range(25):
        scores, graph, lengths = small_problem(seed)
        expected = with_gradients(enumerated(task), scores, graph, lengths)
        assert_close(with_gradients(task, scores.to(device), graph.to(device), lengths), expected, atol=1e-10, rtol=0)
        assert_close(task(scores.to(device), graph.to(device), lengths).cpu(), expected[0], atol=1e-10, rtol=0)


def test_viterbi_finds_the_best_path_with_its_labels_and_counts(device):
    for seed in range(25):
        scores, graph, lengths = small_problem(seed)
        best = hmm.BestPath._make(x.cpu() for x in hmm.viterbi(scores.to(device), graph.to(device), lengths))
        assert_close(best.score, enumerated(best_score)(scores, graph, lengths))

        def along_the_path(scores, graph, lengths, best=best):
            return torch.cat(
                [
                    path_scores(scores[b, :n], graph, best.states[None, b, :n], best.arcs[None, b, :n])
                    if best.score[b] > -inf
                    else (graph.log_initial[:1].clamp(0, 0) * 0 - inf)
                    for b, n in enumerate(lengths)
                ]
            )

        expected = with_gradients(along_the_path, scores, graph, lengths)
        assert_close(with_gradients(best_score, scores.to(device), graph.to(device), lengths), expected)
        outside = (torch.arange(4) >= torch.tensor(lengths)[:, None]) | (best.score == -inf)[:, None]
        assert (best.states[outside] == -1).all() and (best.arcs[outside] == -1).all()
        labels = graph.labels[best.arcs].where(best.arcs >= 0, -1)
        assert_close(best.labels, labels[..., 1].where(labels[..., 1] >= 0, labels[..., 0]))


STRUCTURES = {
    "one block": lambda **more: random_graph(between(2, 16), above=2, **more),
    "one full block": lambda **more: random_graph(between(6, 16), below=16, above=16, **more),
    "chain": lambda **more: random_graph(between(17, 70), above=between(1, 2), **more),
    "band": lambda **more: random_graph(between(40, 70), below=4, above=5, **more),
    "full": lambda **more: random_graph(between(33, 56), below=70, above=70, **more),
    "scattered": lambda **more: random_graph(between(17, 70), scattered=200, **more),
    "junctions": lambda **more: random_graph(between(17, 70), num_junctions=between(1, 20), scattered=150, **more),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sharing", ["shared", "sharp", "own weights", "own graphs"])
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("backend", KERNELS)
def test_kernels_match_the_reference_cell_by_cell(device, structure, sharing, dtype):
    lengths, spread = [21, 1, 35, 0, 18, 35, 2], 30 if sharing == "sharp" else 1
    if sharing == "own graphs":
        graph = Graph.stack([STRUCTURES[structure](num_columns=40) for _ in lengths])
    else:
        graph = STRUCTURES[structure](spread=spread)
    if sharing == "own weights":
        graph = graph.with_weights(graph.log_weights + torch.randn(len(lengths), len(graph.log_weights)))
    scores = random_weights(len(lengths), 35, graph.structure.num_columns, forbidden=0.03, spread=spread)
    scores, graph = scores.to(device, dtype), graph.to(device, dtype)

    tolerance = dict.fromkeys(("atol", "rtol"), 1e-9 if dtype == torch.float64 else 5e-5 * spread)
    for task in hmm.log_likelihood, hmm.posteriors:
        expected = by_reference(lambda *arguments, task=task: with_gradients(task, *arguments))(scores, graph, lengths)
        assert_close(with_gradients(task, scores, graph, lengths), expected, **tolerance)
    for task in hmm.log_likelihood, best_score, lambda *arguments: hmm.forward(*arguments).log_filtered:
        assert_close(
            task(scores, graph, lengths).cpu().double(), by_reference(task)(scores, graph, lengths), **tolerance
        )

    # Tied weights and columns make equally good paths, so the one found is judged by what it collects.
    tensors, graph = leaves(scores, graph)
    found = best_score(tensors[0], graph, lengths)
    counts = torch.autograd.grad(found.sum(), tensors)
    collected = sum((count * x).where(count != 0, 0).sum() for count, x in zip(counts, tensors, strict=True))
    assert_close(collected, found[found > -inf].sum(), **tolerance)


def test_counts_stay_right_across_hundreds_of_frames(device):
    scores, graph = torch.randn(2, 1100, 9, device=device), dense(9).to(device)
    expected = by_reference(lambda *x: with_gradients(hmm.log_likelihood, *x))(scores, graph, [1100, 513])
    assert_close(with_gradients(hmm.log_likelihood, scores, graph, [1100, 513]), expected, atol=1e-4, rtol=1e-4)


def test_agrees_with_hmmlearn(device):
    class Scored(pytest.importorskip("hmmlearn.base").BaseHMM):
        def _compute_log_likelihood(self, scores):
            return scores

    peer, scores = Scored(19), torch.randn(60, 19, dtype=torch.float64)
    initial, transitions = scores[0].softmax(0), torch.randn(19, 19, dtype=torch.float64).softmax(1)
    peer.startprob_, peer.transmat_ = initial.numpy(), transitions.numpy()
    arguments = scores[None].to(device), Graph.from_dense(transitions.log(), initial.log()).to(device)
    assert hmm.log_likelihood(*arguments).item() == pytest.approx(peer.score(scores.numpy()), abs=1e-10)
    assert_close(hmm.posteriors(*arguments)[0].cpu().numpy(), peer.predict_proba(scores.numpy()))
    assert hmm.viterbi(*arguments).states[0].tolist() == peer.predict(scores.numpy()).tolist()


def test_ctc_as_a_graph_matches_torch_in_value_and_gradient(device):
    logits = torch.randn(5, 30, 4, dtype=torch.float64, device=device, requires_grad=True)
    targets, counts, lengths = torch.randint(1, 4, (5, 9), device=device), [9, 0, 4, 9, 1], [30, 7, 21, 25, 1]
    ours = -hmm.log_likelihood(logits.log_softmax(2), hmm.topologies.ctc(targets, counts), lengths)
    theirs = ctc_loss(logits.log_softmax(2).transpose(0, 1), targets, lengths, counts, reduction="none")
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), logits), torch.autograd.grad(theirs.sum(), logits))


@pytest.mark.parametrize("backend", KERNELS)
def test_viterbi_over_many_sequences_of_few_states_matches_the_reference(device):
    for seed in range(16):
        torch.manual_seed(seed)
        graph = random_graph(1 + seed % 8, 5 if seed % 3 else None, scattered=between(0, 40), above=between(0, 2))
        scores, lengths = random_weights(37, 9, graph.structure.num_columns, forbidden=0.1), torch.randint(10, (37,))
        scores[torch.arange(9) >= lengths[:, None]] = scores[5, 0] = nan
        initial = random_weights(37, graph.num_states)
        arguments = scores.to(device), graph.with_weights(log_initial=initial).to(device), lengths
        best = hmm.BestPath._make(x.cpu() for x in hmm.viterbi(*arguments))
        expected = by_reference(hmm.viterbi)(*arguments)
        assert_close(best.score, expected.score, equal_nan=True)
        assert torch.equal(best.states < 0, expected.states < 0) and torch.equal(best.arcs < 0, expected.arcs < 0)
        for b in (best.states[:, 0] >= 0).nonzero()[:, 0]:
            path = best.states[None, b, : lengths[b]], best.arcs[None, b, : lengths[b]]
            total = path_scores(scores[b, : lengths[b]], graph.with_weights(log_initial=initial[b]), *path)
            assert_close(total[0], best.score[b])
