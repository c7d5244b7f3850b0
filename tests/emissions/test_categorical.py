import pytest
import torch

from avsr_torch.emissions import Categorical


@pytest.fixture
def model():
    model = Categorical(2, 3)
    model.assign([[0.5, 0.5, 0], [0.1, 0.2, 0.7]])
    return model


def test_scores_are_log_probabilities_and_zero_where_missing(model):
    symbols, expected = torch.tensor([[2, -1, 0]]), torch.tensor([[[0, 0.7], [1, 1], [0.5, 0.1]]]).log()
    torch.testing.assert_close(model(symbols), expected)
    torch.testing.assert_close(model(symbols, torch.tensor([[1, 1, 0]])), expected[..., [1, 1, 0]])


def test_statistics_count_by_column_and_leave_out_missing_symbols(model):
    occupancy = torch.tensor([[[0.25, 0.5], [1, 1], [1, 0]]])
    counts = model.statistics(torch.tensor([[2, -1, 0]]), occupancy, torch.tensor([[1, 1]]))["counts"]
    assert counts.tolist() == [[0, 0, 0], [1, 0, 0.75]]


def test_unseen_symbols_stay_possible_forbidden_ones_do_not_and_unvisited_states_stay(model):
    model.update({"counts": torch.tensor([[9.0, 0, 0], [0, 0, 0]])})
    assert model.probabilities[0, 1] > 0 == model.probabilities[0, 2]
    torch.testing.assert_close(model.probabilities[1], torch.tensor([0.1, 0.2, 0.7]))


def test_initialize_tells_the_states_apart_and_follows_labels():
    torch.manual_seed(0)
    model, symbols = Categorical(3, 2), torch.arange(100) % 2
    model.initialize(symbols, torch.where(symbols == 1, 0, -1))
    assert model.probabilities[0, 1] > 0.95
    assert model.probabilities[1, 0] != model.probabilities[2, 0]


@pytest.mark.parametrize(
    ("symbols", "message"),
    [(torch.tensor([[3]]), r"0\.\.2, got 3"), (torch.zeros(1, 2), r"integers of shape \[B, T\]")],
)
def test_bad_symbols_are_explained(model, symbols, message):
    with pytest.raises(ValueError, match=message):
        model(symbols)
