"""What the stages after the Gaussian mixtures work on."""

from dataclasses import dataclass

from avsr_torch.recognition import Recognizer
from avsr_torch.training.corpus import Corpus, Example
from avsr_torch.training.gmm import GmmSettings
from avsr_torch.training.passes import Runner


@dataclass
class Context:
    """A stage is a callable that takes this, and changes `model`: it may add fusions, or replace emission models."""

    model: Recognizer
    corpus: Corpus  # reads the model's streams; a stage that replaces those replaces this too
    train: list[Example]
    dev: list[Example]  # clips that no emission model has learned from; may be empty
    runner: Runner
    settings: GmmSettings
    seed: int
