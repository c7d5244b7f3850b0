import pytest
import torch

from avsr_torch.emissions import Categorical, GaussianMixture
from avsr_torch.hmm import HMM

COLUMN = (torch.arange(40) // 5 % 2)[:, None]


@pytest.mark.parametrize(
    "method", ["fit", "initialize", "forward", "loss", "posteriors", "viterbi", "filter", "sample_posterior"]
)
@pytest.mark.parametrize(
    "arguments",
    [(COLUMN,), (COLUMN.numpy(),), (COLUMN.tolist(),), (COLUMN, [30, 10]), (COLUMN, [40])],
    ids=["tensor", "array", "list", "end to end", "one length"],
)
def test_symbols_in_a_column_are_refused(method, arguments):
    with pytest.raises(ValueError, match=r"shape \[40, 1\] would be 40 sequences of one frame.* to \[1, 40\]"):
        getattr(HMM(Categorical(2, 2)), method)(*arguments)


@pytest.mark.parametrize("method", ["fit", "initialize"])
@pytest.mark.parametrize("form", [torch.as_tensor, list])
def test_nothing_is_learned_from_one_sequence_with_time_first(method, form):
    with pytest.raises(ValueError, match=r"shape \[40, 1, 3\] would be 40 sequences.* to \[1, 40, 3\]"):
        getattr(HMM(GaussianMixture(2, 3)), method)(form(torch.randn(40, 1, 3)))


def test_sequences_that_do_have_one_frame_can_be_scored_and_streamed():
    model = HMM(Categorical(2, 2))
    model.emissions.assign([[0.9, 0.1], [0.3, 0.7]])
    expected = torch.tensor([0.6, 0.4]).log()[COLUMN[:, 0]]
    torch.testing.assert_close(model(COLUMN, [1] * 40), expected)
    torch.testing.assert_close(model(list(COLUMN)), expected)
    torch.testing.assert_close(model(COLUMN[:1]), expected[:1])
    torch.testing.assert_close(model.loss(COLUMN, [1] * 40), -expected.mean())
    torch.testing.assert_close(model.scores(COLUMN)[:, 0], model.scores(COLUMN.T)[0])
