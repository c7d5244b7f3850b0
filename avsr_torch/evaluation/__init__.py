"""Error rates, experiments and their reports, and checks of a corpus.

A protocol of your own is called as `protocol(given: Fold, seed: int) -> list[Fold]`.
"""

from avsr_torch.data.corpora import Utterance
from avsr_torch.evaluation.experiments.protocols import Fold, GivenSplits, HeldOutSpeakers, JackKnife, PerSpeaker

__all__ = ["Fold", "GivenSplits", "HeldOutSpeakers", "JackKnife", "PerSpeaker", "Utterance"]
