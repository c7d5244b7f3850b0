import torch

from avsr_torch import Recognizer
from avsr_torch.training.stages.snr import rising_weights
from tests.commands import avsr

WEIGHTS = (0.1, 0.3, 0.5, 0.7, 0.9)


def errors_around(*best):
    return torch.stack([slope * (torch.arange(5) - index).abs() for index, slope in best])


def test_each_condition_gets_its_best_weight_where_those_rise():
    assert rising_weights(errors_around((0, 5), (2, 5), (4, 5)), WEIGHTS) == [0.1, 0.5, 0.9]


def test_the_weight_never_falls_and_the_condition_that_cares_less_gives_way():
    assert rising_weights(errors_around((3, 1), (1, 20), (3, 5)), WEIGHTS) == [0.3, 0.3, 0.7]


def test_a_model_that_the_stage_does_not_suit_is_saved_without_it(synthetic, tmp_path, caplog):
    assert avsr("train", *synthetic.overrides, "streams=[audio]", "+stages=snr", f"output_dir={tmp_path}") == 0
    assert list(Recognizer.load(tmp_path / "model").fusions) == ["audio"]
    assert "No fusion snr" in caplog.text
