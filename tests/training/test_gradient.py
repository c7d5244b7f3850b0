import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch import nn

from avsr_torch.errors import InputError
from avsr_torch.training.gradient import Schedule, Shuffled, descend, seeded
from avsr_torch.training.running.history import plot_curves
from avsr_torch.training.running.runner import Runner


def fit_line(runner, seed=0, loss_scale=1.0):
    model, seen = nn.Linear(1, 1), []
    nn.init.zeros_(model.weight), nn.init.ones_(model.bias)

    def loss(x):
        seen.append(x.flatten().tolist())
        return loss_scale * (model(x) - 3 * x - 1).square().mean()

    batches = Shuffled([[x / 4] for x in range(10)], [5] * 10, 4, torch.tensor)
    descend(runner, "line", model, [model.weight], batches, loss, Schedule(30, 0.2), seed)
    return model, seen


def test_only_the_given_parameters_descend_and_each_epoch_is_logged(tmp_path):
    runner = Runner(tmp_path, "cpu")
    runner.log("earlier", {"log_likelihood": -1.0})
    model, _ = fit_line(runner)
    assert model.weight.item() == pytest.approx(3, abs=0.05) and model.bias.item() == 1
    assert [title for title, _ in runner.history[1:]] == ["line"] * 30
    plot_curves(runner.history, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").stat().st_size > 0


def test_a_frozen_layer_stays_while_the_rest_learns(tmp_path):
    model = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1))
    frozen, free = (layer.bias.item() for layer in model)
    batches = Shuffled([[1.0]], [1], 1, torch.tensor)
    descend(Runner(tmp_path, "cpu"), "", model, model.parameters(), batches, lambda x: model(x).sum(), Schedule(2, 0.1))
    assert model[0].bias.item() == frozen and model[1].bias.item() < free


def test_each_epoch_regroups_all_items_as_the_seed_says(tmp_path):
    first, again, other = (fit_line(Runner(tmp_path, "cpu"), seed)[1] for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(map(sorted, first[:3])) != sorted(map(sorted, first[3:6]))
    assert sorted(x for batch in first[:3] for x in batch) == [x / 4 for x in range(10)]


def test_a_fit_of_so_many_steps_resumes_to_the_model_of_one_that_was_never_stopped(tmp_path):
    def fit(folder, fatal_step=None):
        def stop(trainer, *_):
            if trainer.global_step == fatal_step:
                raise TimeoutError

        with seeded(0):
            model = nn.Sequential(nn.Dropout(0.3), nn.Linear(1, 1))
        runner = Runner(folder, "cpu", key="", callbacks=LambdaCallback(on_train_batch_start=stop), max_steps=14)
        batches = Shuffled([[x / 4] for x in range(9)], [1] * 9, 3, torch.tensor)
        descend(runner, "", model, model.parameters(), batches, lambda x: model(x).square().mean(), Schedule(5, 0.1))
        return model[1].weight.item(), runner.history

    with pytest.raises(TimeoutError):
        fit(tmp_path / "stopped", fatal_step=7)
    assert fit(tmp_path / "stopped") == fit(tmp_path / "whole")


def test_divergence_and_bad_schedules_are_errors(tmp_path):
    with pytest.raises(InputError, match="the loss became nan"):
        fit_line(Runner(tmp_path, "cpu"), loss_scale=torch.nan)
    with pytest.raises(InputError, match="epochs"):
        Schedule(-1, 0.1)
