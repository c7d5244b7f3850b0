from itertools import product

import pytest
import torch
import torchcrf

from avsr_torch.hmm import CRF, constrain


@pytest.fixture
def crf():
    torch.manual_seed(0)
    layer = CRF(3).double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def test_the_crf_matches_pytorch_crf_in_value_gradient_and_path(crf):
    peer = torchcrf.CRF(3, batch_first=True).double()
    theirs = [peer.transitions, peer.start_transitions, peer.end_transitions]
    ours = [crf.transition_logits, crf.initial_logits, crf.final_logits]
    for target, source in zip(theirs, ours, strict=True):
        target.data.copy_(source)
    scores, tags = torch.randn(4, 7, 3, dtype=torch.float64, requires_grad=True), torch.randint(3, (4, 7))
    lengths = torch.tensor([7, 1, 4, 6])
    mask = torch.arange(7) < lengths[:, None]
    actual, expected = crf(scores, tags.where(mask, 99), lengths), peer(scores, tags, mask, reduction="none")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), [scores, *ours]), torch.autograd.grad(expected.sum(), [scores, *theirs])
    )
    assert [row[row >= 0].tolist() for row in crf.viterbi(scores, lengths).states] == peer.decode(scores, mask)


def test_partial_labels_sum_over_their_completions(crf):
    scores = torch.randn(1, 3, 3, dtype=torch.float64)

    def total(*choices):
        paths = torch.tensor(list(product(*choices)))
        return crf(scores.expand(len(paths), -1, -1), paths).logsumexp(0, keepdim=True)

    torch.testing.assert_close(crf(scores, torch.tensor([[-100, 2, -1]])), total(range(3), [2], range(3)))
    torch.testing.assert_close(total(range(3), [2], range(3)).exp(), crf.posteriors(scores)[:, 1, 2])
    allowed = torch.tensor([[[1, 1, 0], [0, 0, 1], [1, 0, 1]]]).bool()
    torch.testing.assert_close(crf(scores, allowed), total([0, 1], [2], [0, 2]))


def test_labels_that_need_a_forbidden_arc_give_minus_infinity_and_no_gradient(crf):
    crf.restrict(arcs=torch.ones(3, 3).triu())
    scores = torch.randn(2, 2, 3, requires_grad=True)
    total = crf(scores, torch.tensor([[2, 0], [0, 2]]))
    total.sum().backward()
    assert total[0] == -torch.inf
    assert (scores.grad[0] == 0).all()
    assert scores.grad[1].abs().min() > 0
    assert (crf.transition_logits.grad.tril(-1) == 0).all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (torch.tensor([[0, 3]]), "between 0 and 2, got 3"),
        (torch.zeros(1, 2), "integers, got torch.float32"),
        (torch.zeros(2, 1).long(), r"\[1, 2\], got \[2, 1\]"),
        (torch.ones(1, 2).bool(), r"\[1, 2, 3\], got \[1, 2\]"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        constrain(torch.zeros(1, 2, 3), labels)
