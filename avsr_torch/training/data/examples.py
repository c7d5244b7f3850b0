"""A clip as training sees it, alone and in a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from avsr_torch.data.corpora import Utterance
from avsr_torch.features.signal import Signal
from avsr_torch.language import split_words
from avsr_torch.recognition.observations import Observations


@dataclass(frozen=True)
class Example:
    """An utterance, as it sounds and looks under `corruptions`. `Corpus.extract` and `align` fill in the rest."""

    utterance: Utterance
    corruptions: tuple[nn.Module, ...] = ()
    frames: Mapping[str, int] = field(default_factory=dict)  # each stream's length on the common clock
    usable: frozenset[str] = frozenset()  # the streams that have a valid frame
    warnings: tuple[str, ...] = ()
    error: str | None = None
    # [T] int32: each frame's score column, or -1 throughout where the clip could not be aligned
    alignment: Tensor = field(default=torch.zeros(0, dtype=torch.int32), compare=False, repr=False)
    # The same as a `Tying`'s codes, while sub-word models are trained
    codes: Tensor = field(default=torch.zeros(0, dtype=torch.int32), compare=False, repr=False)
    transforms: Mapping[str, Tensor] = field(
        default_factory=dict, compare=False, repr=False
    )  # its speaker's, by stream

    @property
    def words(self) -> tuple[str, ...]:
        return split_words(self.utterance.text)

    @property
    def length(self) -> int:
        return max(self.frames.values())

    @property
    def is_aligned(self) -> bool:
        return bool((self.alignment >= 0).any())


@dataclass
class Batch:
    """Examples with their features, padded to one length."""

    examples: Sequence[Example]
    observations: Observations  # the finished features of the streams that were asked for
    signals: dict[str, list[Signal]]  # the sources' own features, for the streams that were asked for
    indices: Sequence[int] = ()  # of the examples, in the list that was given to `Corpus.batches`

    @property
    def transcripts(self) -> list[tuple[str, ...]]:
        return [example.words for example in self.examples]

    @property
    def alignments(self) -> Tensor:
        """`[B, T]`: the examples' score columns beside the features, with -1 on padding."""
        padded = nn.utils.rnn.pad_sequence([example.alignment for example in self.examples], True, -1)
        return padded.to(self.observations.lengths.device, torch.long)

    def to(self, device: torch.device, non_blocking: bool = False) -> "Batch":
        signals = {name: [signal.to(device) for signal in clips] for name, clips in self.signals.items()}
        return Batch(self.examples, self.observations.to(device), signals, self.indices)
