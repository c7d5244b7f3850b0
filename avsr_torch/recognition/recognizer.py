"""Recordings in, words out."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor, nn

from avsr_torch.data.media import Clip
from avsr_torch.data.media.arrays import Arrays, open_recording
from avsr_torch.data.media.tensors import Values
from avsr_torch.errors import InputError
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import ProductHMM
from avsr_torch.language import Grammar, Network, WordModels
from avsr_torch.recognition import storage
from avsr_torch.recognition.alignment import align
from avsr_torch.recognition.components import check_saveable
from avsr_torch.recognition.confidence import of_utterance
from avsr_torch.recognition.decoding import Fusion, Networks, best_paths, timed_words
from avsr_torch.recognition.grammars import with_grammar
from avsr_torch.recognition.listening import Listener
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.scoring import Scorer, Scores, check_emissions
from avsr_torch.recognition.transcript import Transcript, Word
from avsr_torch.recognition.transcription import transcribe

_FUSED_AT_ONCE = 1_200_000  # scores a thread; on a CPU, more than this leave the cache before the search reads them


class Hypothesis(NamedTuple):
    """A sequence's best sentence, which is empty where there is no evidence or no sentence fits."""

    text: str
    rejected: bool  # whether its confidence is below the threshold


class Recognizer(nn.Module):
    """A trained recogniser. `avsr train` makes one, and `Recognizer.load` opens it.

    Args:
        streams: the features of each stream.
        scorer: their emission models.
        words: the word models that those score.
        grammar: the sentences that can be recognised.
        fusions: the ways to combine the streams, by name.
        default_fusion: the one that is used unless another is asked for.
        threshold: an utterance whose confidence is below this gives no words. 0 accepts everything.
        rejecting: the fusions that it applies to, or None for all. Training names the one that it was calibrated for.
        strict_threshold: a higher one from training, which rejects most unknown words and some right ones.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        scorer: Scorer,
        words: WordModels,
        grammar: Grammar,
        fusions: Mapping[str, Fusion],
        default_fusion: str,
        threshold: float = 0.0,
        rejecting: Sequence[str] | None = None,
        strict_threshold: float | None = None,
    ) -> None:
        super().__init__()
        self.streams = cast(Mapping[str, Stream], nn.ModuleDict(streams))
        self.fusions = cast(Mapping[str, Fusion], nn.ModuleDict(fusions))
        self.scorer, self.words, self.grammar, self.default_fusion = scorer, words, grammar, default_fusion
        self.strict_threshold, self.threshold, self.rejecting = strict_threshold, threshold, rejecting
        self._networks = Networks()
        self.fusion()

    @classmethod
    def load(cls, directory: str | PathLike[str], classes: Iterable[type[nn.Module]] = ()) -> "Recognizer":
        """Open a saved model on the CPU. `classes` are any components of your own that it was built with."""
        model = storage.load(Path(directory), classes)
        if not isinstance(model, cls):
            raise InputError(f"{directory}: holds a {type(model).__name__}, not a recogniser")
        return model.eval()

    def save(self, directory: str | PathLike[str], overwrite: bool = False) -> None:
        """Write `config.json` and `model.safetensors`, which hold all that recognition needs."""
        storage.save(self, Path(directory), overwrite)

    @property
    def device(self) -> torch.device:
        return self.words.transition_logits.device

    @property
    def threshold(self) -> float:
        """The least confidence of an utterance that gives words.

        One that you set applies to every fusion, and "strict" stands for `strict_threshold`.
        """
        return self._threshold

    @threshold.setter
    def threshold(self, value: float | Literal["strict"]) -> None:
        if value == "strict":
            if self.strict_threshold is None:
                raise InputError("no strict threshold was calibrated for this model: give a number from 0 to 1")
            value = self.strict_threshold
        if isinstance(value, str | bool) or not 0 <= value <= 1:
            raise InputError(f"the threshold must be strict or a number from 0 to 1, got {value!r}")
        self._threshold, self.rejecting = float(value), None

    def fusion(self, name: str | None = None) -> Fusion:
        """The fusion of that name, or the default one."""
        name = self.default_fusion if name is None else name
        if name not in self.fusions:
            raise InputError(f"this model has no fusion {name!r}; it has {', '.join(self.fusions)}")
        return self.fusions[name]

    def add_fusion(self, name: str, fusion: Fusion) -> None:
        """Add a way to combine the streams, or replace the one of that name."""
        cast(nn.ModuleDict, self.fusions)[name] = fusion

    def add_emissions(self, name: str, emissions: nn.Module, stream: str) -> None:
        """Add a further emission model of the features of `stream`. Fusion rules read its scores as `name`.

        Raises:
            InputError: the model has no such stream, or `emissions` is not an `Emissions` that can be saved.
        """
        if stream not in self.streams:
            raise InputError(f"this model has no stream {stream!r}; it has {', '.join(self.streams)}")
        check_emissions(emissions, self.streams[stream].dim, self.words.num_columns)
        check_saveable(emissions)
        self.scorer.emissions[name], self.scorer.derived[name] = emissions, (stream,)

    def forward(self, observations: Observations, fusion: str | None = None) -> Tensor:
        """Fused scores `[B, T, P]` for the graph of `network_of`, differentiable in the features and the emissions."""
        chosen = self.fusion(fusion)
        return chosen(self.scorer(observations, chosen.streams), self.words)

    def network(self, word_penalty: float = 0.0) -> Network:
        """The grammar, expanded over the synchronous word models."""
        return self._networks(self.words, self.grammar, word_penalty)

    def network_of(self, fusion: Fusion, word_penalty: float | None = None) -> Network:
        """The network that reads the scores of `fusion`, by default with its own word penalty."""
        penalty = fusion.word_penalty if word_penalty is None else word_penalty
        if isinstance(fusion.rule, ProductHMM):
            return fusion.networks(fusion.rule, self.grammar, penalty)
        return self.network(penalty)

    def decode(self, scores: Scores, fusion: Fusion) -> list[str]:
        """The text of each sequence of a batch. It is empty where there is no evidence, no fit, or a rejection."""
        return ["" if each.rejected else each.text for each in self.hypotheses(scores, fusion)]

    @torch.no_grad()
    def hypotheses(self, scores: Scores, fusion: Fusion) -> list[Hypothesis]:
        """Each sequence's best sentence, whether it is rejected or not."""
        fusion = fusion.to(self.device)  # it may be a copy that is no part of this module
        network, informed, found = self.network_of(fusion), fusion.informed(scores), []
        threshold = self._threshold_of(fusion)
        each_thread = max(_FUSED_AT_ONCE // max(informed.shape[1] * network.graph.num_states, 1), 1)
        step = each_thread * torch.get_num_threads() if self.device.type == "cpu" else max(len(informed), 1)
        for rows in (slice(first, first + step) for first in range(0, len(informed), step)):
            part = scores.rows(rows)
            fused = fusion(part, self.words)
            heard = best_paths(fused, part.lengths * informed[rows].any(1), network, self.words)
            sure = fusion.confidences(fused, part, heard, network, self.words) if threshold else [[]] * len(heard)
            for path, own in zip(heard, sure, strict=True):
                text = " ".join(self.words.vocabulary[segment.word] for segment in path.segments)
                found.append(Hypothesis(text, bool(text) and not _accepted(own, threshold)))
        return found

    @torch.no_grad()
    def transcribe(
        self,
        clip: str | PathLike[str] | Clip | Arrays | Values | None = None,
        fusion: str | None = None,
        *,
        audio: Values | None = None,
        sample_rate: float | None = None,
        video: Values | None = None,
        fps: float | None = None,
    ) -> Transcript:
        """Recognise a media file. Where a stream is missing or fails, the others carry on and `warnings` says so.

        Tensors or arrays may take the file's place: `audio` at `sample_rate`, `video` at `fps`, or both.
        A model of features that were computed elsewhere takes `{stream: array or .npy file}`, or a manifest's clip.

        Raises:
            InputError: the file can't be read, has none of the fusion's streams, or is too short for any sentence.
        """
        recording = open_recording(clip, audio=audio, sample_rate=sample_rate, video=video, fps=fps)
        return transcribe(self, recording, fusion)

    def listen(self, sample_rate: float | None = None, fps: float | None = None, fusion: str | None = None) -> Listener:
        """Begin a live stream of sound at `sample_rate`, of pictures at `fps`, or of both. See `Listener`."""
        return Listener(self, sample_rate, fps, fusion)

    def align(
        self,
        clip: str | PathLike[str] | Clip | Arrays | Values | None = None,
        text: str = "",
        fusion: str | None = None,
        *,
        audio: Values | None = None,
        sample_rate: float | None = None,
        video: Values | None = None,
        fps: float | None = None,
    ) -> Transcript:
        """The times of the words of `text`, which are known to be in the clip. Grammar and threshold play no part."""
        recording = open_recording(clip, audio=audio, sample_rate=sample_rate, video=video, fps=fps)
        return align(self, recording, text, fusion)

    def with_grammar(self, grammar: Grammar | str | PathLike[str]) -> "Recognizer":
        """A recogniser that shares these weights, for other sentences of its words: a `Grammar`, or a file of one."""
        return with_grammar(self, grammar)

    @torch.no_grad()
    def recognise(self, scores: Scores, fusion: Fusion, fused: Tensor | None = None) -> tuple[Word, ...] | None:
        """The words of one utterance, whose scores are a batch of one: () if rejected, None if no sentence fits.

        `fused` spares fusing them again.
        """
        fused, network = fusion(scores, self.words) if fused is None else fused, self.network_of(fusion)
        (heard,) = best_paths(fused, scores.lengths, network, self.words)
        if not heard.segments and not self.grammar.accepts(()):
            return None
        (confidences,) = fusion.confidences(fused, scores, [heard], network, self.words)
        accepted = _accepted(confidences, self._threshold_of(fusion))
        return timed_words(heard, confidences, self.words) if accepted else ()

    def _threshold_of(self, fusion: Fusion) -> float:
        applies = self.rejecting is None or any(fusion is self.fusion(name) for name in self.rejecting)
        return self.threshold if applies else 0.0


def _accepted(confidences: Sequence[float], threshold: float) -> bool:
    return threshold < 1 and of_utterance(confidences) >= threshold
