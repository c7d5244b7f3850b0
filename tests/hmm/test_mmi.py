from itertools import product
from math import inf

import pytest
import torch

from avsr_torch.hmm import Graph, LatticeFreeMMI


def graphs(log_transitions):
    """All paths over three states, and those of them that end in the last."""
    anything = Graph.from_dense(log_transitions, torch.tensor([0.0, -1.0, -inf], dtype=torch.float64))
    return anything.with_weights(log_final=torch.tensor([-inf, -inf, 0.0], dtype=torch.float64)), anything


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(len(shape)))


def test_the_loss_is_the_transcripts_share_of_all_paths():
    scores, transitions = random(1, 4, 3), random(3, 3)
    paths = torch.tensor([path for path in product(range(3), repeat=4) if path[0] < 2])
    weights = 0.5 * scores[0, range(4), paths].sum(1) + transitions[paths[:, :-1], paths[:, 1:]].sum(1) - paths[:, 0]
    expected = -weights.softmax(0)[paths[:, -1] == 2].sum().log()
    torch.testing.assert_close(LatticeFreeMMI(0.5)(scores, *graphs(transitions)), expected[None])


def test_gradients_match_finite_differences():
    assert torch.autograd.gradcheck(
        lambda scores, transitions: LatticeFreeMMI(0.3)(scores, *graphs(transitions), [4, 3]),
        (random(2, 4, 3).requires_grad_(), random(3, 3).requires_grad_()),
    )


def test_an_impossible_sequence_costs_nothing_and_harms_no_other():
    scores, transitions = random(3, 4, 3), random(3, 3).requires_grad_()
    scores[1, 1:], scores[2, 2] = torch.nan, -inf  # too short to end, with NaN as padding; ruled out altogether
    losses = LatticeFreeMMI()(scores.requires_grad_(), *graphs(transitions), [4, 1, 4])
    alone = LatticeFreeMMI()(scores[:1], *graphs(transitions))
    assert losses[1:].tolist() == [0, 0] and losses[0] > 0
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), [scores, transitions]) for each in (losses, alone)))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="scale"):
        LatticeFreeMMI(0)
    with pytest.raises(ValueError, match="columns"):
        LatticeFreeMMI()(random(2, 4, 3), *graphs(random(3, 3)), columns=torch.arange(3))
