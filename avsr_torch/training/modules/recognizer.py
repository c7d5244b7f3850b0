"""Sequence training of a whole recogniser."""

from functools import partial

import torch
from torch import Tensor

from avsr_torch.errors import InputError
from avsr_torch.language import SubwordModels
from avsr_torch.recognition import Recognizer
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.modules.base import recognise
from avsr_torch.training.modules.gradient import GradientModule
from avsr_torch.training.sequence import sentence_loss


class RecognizerModule(GradientModule):
    """Lattice-free MMI on the emission models that a fusion reads. It logs `train_loss` and `val_wer`.

    The features, the transitions and the fusion rule stay as they are. Override `configure_optimizers` for another
    optimiser or a schedule: the parameters are in `trained`.

    Args:
        recognizer: is changed in place.
        fusion: by default, the recogniser's own.
        learning_rate: of AdamW.
        scale: of the fused scores in the loss. Lower keeps more of the wrong sentences in play.
    """

    def __init__(
        self, recognizer: Recognizer, fusion: str | None = None, learning_rate: float = 1e-3, scale: float = 0.01
    ) -> None:
        chosen, scorer = recognizer.fusion(fusion), recognizer.scorer
        emissions = [scorer.emissions[name] for name in chosen.streams if name in scorer.emissions]
        parameters = [parameter for each in emissions for parameter in each.parameters()]
        validate = partial(recognise, recognizer, chosen)
        super().__init__(recognizer, parameters, self.loss, learning_rate, recognise=validate)
        if not self.trained:
            raise InputError(f"the emission models {', '.join(chosen.streams)} have no parameter that is not frozen")
        scorer.stop_adapting(chosen.streams)
        self.fusion, self.scale, self.streams = fusion, scale, scorer.parts(chosen.streams)

    @property
    def recognizer(self) -> Recognizer:
        assert isinstance(self.model, Recognizer)
        return self.model

    def on_fit_start(self) -> None:
        model = self.recognizer
        transcripts = getattr(getattr(self.trainer, "datamodule", None), "transcripts", ())
        if isinstance(model.words, SubwordModels) and not transcripts:
            raise InputError("sequence training of phones or letters needs a SpeechDataModule, for its transcripts")
        with torch.no_grad():
            graphs = model.fusion(self.fusion).graphs(model.words)
        self._sentences = sentence_loss(graphs, model.grammar, transcripts, self.scale)

    def loss(self, batch: Batch) -> Tensor:
        """The mean of -log p(transcript | clip)."""
        fused = self.recognizer(batch.observations, self.fusion)
        return self._sentences(fused, batch.transcripts, batch.observations.lengths).mean()
