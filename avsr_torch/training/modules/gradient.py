"""Gradient descent on some of a model's parameters, under any loss."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from avsr_torch.errors import InputError
from avsr_torch.training.data.batches import Shard
from avsr_torch.training.modules.base import Recognise, SpeechModule

Loss = Callable[[Any], Tensor | Mapping[str, Tensor]]
"""Maps a batch to a mean over its items, or to named means: "loss" is minimised, and all are logged."""

_BETAS = 0.9, 0.98
_EPSILON = 1e-6  # with less, a gradient that is only rounding error takes a whole step, and the number of ranks shows


class _TearDownOnError(pl.Callback):
    """Lightning skips `teardown` after an error or Ctrl-C, which would leave the user's model frozen."""

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        module.teardown("fit")


class GradientModule(SpeechModule):
    """AdamW on those of `parameters` that are not frozen. Only matrices decay, and `model` stays in its mode.

    Each figure of `loss` is logged as its mean over an epoch, such as `train_loss`.
    """

    def __init__(
        self,
        model: nn.Module,
        parameters: Iterable[Tensor],
        loss: Loss,
        learning_rate: float,
        weight_decay: float = 0.0,
        recognise: Recognise | None = None,
    ) -> None:
        super().__init__(model, recognise)
        self.trained = [each for each in dict.fromkeys(parameters) if each.requires_grad]
        self.learning_rate, self.weight_decay, self._loss = learning_rate, weight_decay, loss
        self._figures: list[str] = []
        self._frozen: list[nn.Parameter] = []
        self._recurrent: list[nn.Module] = []

    def configure_callbacks(self) -> list[pl.Callback]:
        return [_TearDownOnError()]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        trained = set(self.trained)
        self._frozen += [each for each in self.model.parameters() if each.requires_grad and each not in trained]
        # cuDNN's recurrent layers have no backward pass in evaluation mode.
        self._recurrent += [each for each in self.model.modules() if isinstance(each, nn.RNNBase) and not each.training]
        self._set_up(True)

    def teardown(self, stage: str) -> None:
        self._set_up(False)
        self._frozen, self._recurrent = [], []
        self.model.zero_grad()

    def configure_optimizers(self) -> Any:
        groups = [
            {"params": [each for each in self.trained if (each.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, self.weight_decay), (False, 0.0))
        ]
        # A fused step would undo float16's loss scaling only after the gradients have been clipped.
        fused = self.trainer.precision != "16-mixed"
        return torch.optim.AdamW(groups, self.learning_rate, _BETAS, _EPSILON, fused=fused)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning's own refuses a fused optimiser in bfloat16 too, which has no loss scaling."""
        if gradient_clip_val:
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip(self.trained, gradient_clip_val, foreach=True)

    def training_step(self, shard: Shard) -> Tensor:
        figures = self._loss(shard.batch)
        figures = {"loss": figures} if isinstance(figures, Tensor) else figures
        self._figures = list(figures)
        weighted = {f"train_{name}": shard.weight * value.detach().float() for name, value in figures.items()}
        self.log_dict(weighted, on_step=False, on_epoch=True, prog_bar=True, sync_dist=True, batch_size=1)
        if self.trainer.world_size == 1:
            return figures["loss"]
        # DDP waits for a gradient of every parameter, used or not.
        return figures["loss"] * shard.weight + 0 * torch.stack([each.sum() for each in self.trained]).sum()

    def on_train_epoch_end(self) -> None:
        figures = {name: float(self.trainer.callback_metrics[f"train_{name}"]) for name in self._figures}
        if not math.isfinite(figures.get("loss", 0)):
            raise InputError(f"the loss became {figures['loss']}; lower the learning rate")
        if self.on_epoch and figures:
            self.on_epoch(figures)

    def _set_up(self, fitting: bool) -> None:
        for parameter in self._frozen:
            parameter.requires_grad_(not fitting)
        for layer in self._recurrent:
            layer.train(fitting)
