"""Recordings in, words out."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from avsr_torch.data.media import Clip
from avsr_torch.data.media.arrays import Arrays, open_recording
from avsr_torch.data.media.tensors import Values
from avsr_torch.decoding.decoder import MAX_NBEST
from avsr_torch.emissions import GaussianMixture
from avsr_torch.emissions.tied import untied
from avsr_torch.errors import InputError
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import StreamGate
from avsr_torch.language import Grammar, Network, NGram, Pronunciations, WordModels
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.recognition import storage
from avsr_torch.recognition.alignment import align
from avsr_torch.recognition.cache import cached
from avsr_torch.recognition.components import check_saveable
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.grammars import checked_grammar, checked_lm, with_words
from avsr_torch.recognition.listening import Listener
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.online import INTERVAL
from avsr_torch.recognition.pipeline import Pipeline
from avsr_torch.recognition.scoring import Scorer, check_emissions
from avsr_torch.recognition.speaker import transforms_for
from avsr_torch.recognition.transcript import Transcript
from avsr_torch.recognition.transcription import transcribe

# Before any tuning. The gate brings any streams' scores to one size, and a network's vary less than Gaussians' do.
_LM_WEIGHTS = {"words": 10.0, "subwords": 14.0, "networks": 5.0, "gate": 10.0}


class Recognizer(nn.Module):
    """A trained recogniser. `avsr train` makes one, and `Recognizer.load` opens it.

    Args:
        streams: the features of each stream.
        scorer: their emission models.
        words: the models that those score, of whole words or of their phones or letters.
        grammar: the sentences that can be recognised, unless there is an `lm`.
        fusions: the ways to combine the streams, by name.
        default_fusion: the one that is used unless another is asked for.
        threshold: an utterance whose confidence is below this gives no words. 0 accepts everything.
        rejecting: the fusions that it applies to, or None for all. Training names the one that it was calibrated for.
        strict_threshold: a higher one from training, which rejects most unknown words and some right ones.
        lm_weight: takes the place of each fusion's own.

    Attributes:
        lm: an n-gram model that takes the grammar's place, or None.
    """

    def __init__(
        self,
        streams: Mapping[str, Stream],
        scorer: Scorer,
        words: AnyWordModels,
        grammar: Grammar,
        fusions: Mapping[str, Fusion],
        default_fusion: str,
        threshold: float = 0.0,
        rejecting: Sequence[str] | None = None,
        strict_threshold: float | None = None,
        lm_weight: float | None = None,
    ) -> None:
        super().__init__()
        self.streams = cast(Mapping[str, Stream], nn.ModuleDict(streams))
        self.fusions = cast(Mapping[str, Fusion], nn.ModuleDict(fusions))
        self.scorer, self.words, self.grammar, self.default_fusion = scorer, words, grammar, default_fusion
        self.strict_threshold, self.threshold, self.rejecting = strict_threshold, threshold, rejecting
        self.lm: NGram | None = None
        self.lm_weight = lm_weight
        self._transforms: dict[str, Tensor] | None = None  # of one speaker; None adapts to each recording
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
        if self._transforms:
            raise InputError(f"{directory}: a model does not hold a speaker: save the one that it was adapted from")
        storage.save(self, Path(directory), overwrite)

    @property
    def device(self) -> torch.device:
        return next(self.words.parameters()).device

    @property
    def constraint(self) -> Grammar | None:
        """The sentences that can be learned from, or None for all: those of phones or letters under an `lm`."""
        if self.lm is None:
            return self.grammar
        return Grammar.word_loop(self.words.vocabulary) if isinstance(self.words, WordModels) else None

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
        """Fused scores `[B, T, P]` for the graph of `network`, differentiable in the features and the emissions."""
        chosen = self.fusion(fusion)
        return chosen(self.scorer(observations, chosen.streams), self.words)

    def network(self, word_penalty: float = 0.0) -> Network:
        """The grammar, expanded over the synchronous word models."""
        words, grammar = self.words, self.grammar
        return cached(words, grammar, word_penalty, lambda: words.lexicon().expand(grammar, word_penalty))

    def pipeline(self, fusion: str | Fusion | None = None) -> Pipeline:
        """The parts that recognise with a fusion: the default one, one by its name, or one that the model lacks."""
        chosen = fusion.to(self.device) if isinstance(fusion, Fusion) else self.fusion(fusion)
        name = next((name for name, each in self.fusions.items() if each is chosen), type(chosen.rule).__name__)
        streams = {part: self.streams[part] for part in self.scorer.parts(chosen.streams)}
        threshold = self.threshold if self.rejecting is None or name in self.rejecting else 0.0
        language, weight = (self.grammar, 1.0) if self.lm is None else (self.lm, self._lm_weight(chosen))
        transforms = self._transforms or {}
        return Pipeline(name, streams, self.scorer, chosen, self.words, language, weight, threshold, transforms)

    def _lm_weight(self, fusion: Fusion) -> float:
        emissions = [untied(each) for name, each in self.scorer.emissions.items() if name in fusion.streams]
        if isinstance(getattr(fusion.rule, "weighting", None), StreamGate):
            usual = _LM_WEIGHTS["gate"]
        elif not any(isinstance(each, GaussianMixture) for each in emissions):
            usual = _LM_WEIGHTS["networks"]
        else:
            usual = _LM_WEIGHTS["words" if isinstance(self.words, WordModels) else "subwords"]
        return fusion.lm_unit * next(each for each in (self.lm_weight, fusion.lm_weight, usual) if each is not None)

    def first_passes(self, fusion: str | Fusion | None = None) -> dict[str, Pipeline]:
        """For each speaker-adaptive stream that a fusion reads, the pipeline of that stream alone."""
        read = self.pipeline(fusion).fusion.streams
        return {name: self.pipeline(name) for name in self.scorer.adapted if name in read}

    def transcribe(
        self,
        clip: str | PathLike[str] | Clip | Arrays | Values | None = None,
        fusion: str | None = None,
        *,
        audio: Values | None = None,
        sample_rate: float | None = None,
        video: Values | None = None,
        fps: float | None = None,
        nbest: int | None = None,
    ) -> Transcript:
        """Recognise a media file. Where a stream is missing or fails, the others carry on and `warnings` says so.

        Tensors or arrays may take the file's place: `audio` at `sample_rate`, `video` at `fps`, or both.
        A model of features that were computed elsewhere takes `{stream: array or .npy file}`, or a manifest's clip.
        With `nbest`, the transcript has up to so many `alternatives`.

        Raises:
            InputError: the file can't be read, has none of the fusion's streams, or is too short for any sentence.
        """
        recording = open_recording(clip, audio=audio, sample_rate=sample_rate, video=video, fps=fps)
        pipeline, nbest = self.pipeline(fusion), checked_nbest(nbest)
        if self._transforms is None and self.scorer.adapted:
            pipeline = replace(pipeline, transforms=transforms_for(self.first_passes(fusion), [recording]))
        return transcribe(pipeline, recording, nbest)

    def adapted(self, clips: Iterable[str | PathLike[str] | Clip | Arrays]) -> "Recognizer":
        """A recogniser that shares these weights, for the one speaker of `clips`. It needs no transcripts.

        A model from speaker-adaptive training otherwise adapts to each recording that it transcribes, and never while
        it listens or aligns. With no clips, or under 3 s of speech, the result treats all speakers alike.
        """
        if isinstance(clips, str | PathLike | Mapping):
            raise InputError(f"expected a list of clips, got one {type(clips).__name__}")
        other = copy.copy(self)
        other._transforms = {}
        passes = {name: other.pipeline(name) for name in self.scorer.adapted}
        other._transforms = transforms_for(passes, list(map(open_recording, clips)))
        return other

    def listen(
        self,
        sample_rate: float | None = None,
        fps: float | None = None,
        fusion: str | None = None,
        *,
        interval: float = INTERVAL,
        nbest: int | None = None,
    ) -> Listener:
        """Begin a live stream of sound at `sample_rate`, of pictures at `fps`, or of both. See `Listener`."""
        return Listener(self.pipeline(fusion), sample_rate, fps, interval, checked_nbest(nbest))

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
        return align(self.pipeline(fusion), recording, text)

    def with_grammar(self, grammar: Grammar | str | PathLike[str]) -> "Recognizer":
        """A recogniser that shares these weights, for other sentences of its words: a `Grammar`, or a file of one."""
        other = copy.copy(self)
        other.grammar, other.lm = checked_grammar(self.words, grammar), None
        return other

    def with_lm(self, lm: NGram | str | PathLike[str], weight: float | None = None) -> "Recognizer":
        """A recogniser that shares these weights, with an `NGram` or an ARPA file in the grammar's place.

        A trained word that it lacks counts as its `<unk>`. `weight` multiplies the language model's log probabilities.
        """
        if weight is not None and (isinstance(weight, str | bool) or not 0 <= weight < inf):
            raise InputError(f"the language model's weight must be a number of at least 0, got {weight!r}")
        other = copy.copy(self)
        other.lm, other.lm_weight = checked_lm(self.words, lm), weight
        return other

    def with_pronunciations(self, more: Pronunciations | Mapping[str, Any] | str | PathLike[str]) -> "Recognizer":
        """A recogniser that shares these weights, with further words: a dictionary of them, or its file.

        A grammar may then have them. Under an n-gram model that lacks one, it counts as `<unk>`.
        """
        other = copy.copy(self)
        other._modules = dict(self._modules)
        other.words = with_words(self.words, more)
        return other


def checked_nbest(nbest: int | None) -> int | None:
    if nbest is not None and (type(nbest) is not int or not 1 <= nbest <= MAX_NBEST):
        raise InputError(f"nbest must be a whole number from 1 to {MAX_NBEST}, got {nbest!r}")
    return nbest
