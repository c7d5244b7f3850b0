"""From transcribed recordings to a trained recogniser."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean

import torch
from torch import Tensor, nn

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora.manifest import Utterance
from avsr_torch.data.media import Recording
from avsr_torch.emissions import GaussianMixture
from avsr_torch.errors import InputError, listing
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import ConcatenatedStream, SingleStream
from avsr_torch.language import Grammar
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.scoring import Scorer
from avsr_torch.training.balance import balance
from avsr_torch.training.data import selection
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus, Example
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.confidence.calibration import Calibration
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.cross_fitting import CrossFitting
from avsr_torch.training.stages.gmm.stage import GmmSettings, GmmStages, add_guide
from avsr_torch.training.stages.noise import robust_name

log = logging.getLogger(__name__)

LATER_FUSIONS = ("robust_audio", "async", "snr", "async_snr", "adaptive", "async_adaptive")
"""The names that the built-in stages may add."""

_PROBED = 20
_DEFAULTS = ("adaptive", "msp", "robust_audio")


@dataclass
class Trained:
    model: Recognizer
    dev_wer: dict[str, float]  # by fusion, cross-fitted; empty if no clip could be held out
    skipped: list[str]  # a message for each clip that was left out


@dataclass
class Recipe:
    """What to train.

    Args:
        streams: untrained streams. The first is trained from the text, and aligns the others.
        rules: makers of fusion rules, given `dims`, each stream's number of features. Each stream alone and
            concatenation need no entry.
        stages: what follows the Gaussian mixtures, in order.
        fusion: the model's default. None takes the first that it has of "adaptive", "msp", "robust_audio" and its
            first stream.
        grammar: None derives one from the transcripts.
        versions: the corruptions of each copy of a clip that is trained on.
    """

    streams: Mapping[str, Stream]
    settings: GmmSettings
    rules: Mapping[str, Callable[..., nn.Module]]
    stages: Sequence[Callable[[Context], None]] = ()
    fusion: str | None = None
    grammar: Grammar | None = None
    seed: int = 0
    versions: Sequence[tuple[nn.Module, ...]] = ((),)

    def train(
        self,
        utterances: Sequence[Utterance],
        dev_utterances: Sequence[Utterance] | None,
        runner: Runner,
        cache: FeatureCache,
        workers: int | None = None,
    ) -> Trained:
        """Without `dev_utterances`, a part of `utterances` stands in for them, and is learned from last."""
        parts = utterances, dev_utterances or ()
        examples, dev = ([Example(each, version) for each in part for version in self.versions] for part in parts)
        transcripts = [*examples, *dev][:: len(self.versions)]
        grammar = self.grammar or selection.default_grammar(transcripts)
        first_words = self.settings.first_words(grammar.vocabulary)
        # Mistakes in the settings or the text show before minutes are spent on decoding.
        possible = self.possible_fusions()
        if self.fusion not in (None, *possible):
            raise InputError(f"there is no fusion {self.fusion!r} for these streams; choose from {', '.join(possible)}")
        selection.sound_clips(examples, grammar, first_words)
        for stream in self.streams.values():
            stream.source.prepare()

        measurer = Corpus(self.streams, cache, None, workers, self.seed)
        measured = measurer.measure([*examples, *dev], runner, "reading the clips", LONGEST_CLIP)
        examples, skipped = selection.sound_clips(measured[: len(examples)], grammar, first_words)
        dev, dev_skipped = selection.sound_clips(measured[len(measured) - len(dev) :], grammar, first_words)
        if warnings := [warning for example in [*examples, *dev] for warning in example.warnings]:
            log.warning(listing("Used as far as they go", warnings))
        model = self._untrained(self._present(examples), selection.spoken_part(grammar, examples))
        dev = selection.unheard(dev, examples)
        held_out = not dev
        if held_out:
            examples, dev = selection.hold_out(examples, self.seed)
            log.info("There is no dev set: holding out %d of the training clips", len(dev))

        with runner.scratch() as scratch:
            examples = add_guide(model, examples)
            corpus = Corpus(dict(model.streams), cache, scratch, workers, self.seed)
            gmm = GmmStages(model, self.settings, corpus, examples, runner)
            for stage in gmm.stages():
                stage()
            # A held-out clip with a word that has no model counts in the error rate, but no stage can learn from it.
            sayable = [each for each in dev if model.grammar.accepts(each.words)]
            unsayable = [each for each in dev if not model.grammar.accepts(each.words)]
            halves = CrossFitting(dev)
            context = Context(model, corpus, examples, sayable, runner, self.settings, self.seed, halves, held_out)
            likeliest = {name: _values(emissions) for name, emissions in model.scorer.emissions.items()}
            last = [stage for stage in self.stages if isinstance(stage, Calibration)]
            for later_stage in self.stages:
                if later_stage not in last:
                    later_stage(context)
            wanted = [self.fusion, *_DEFAULTS, *model.fusions]
            model.default_fusion = next(name for name in wanted if name is not None and name in model.fusions)
            if self.fusion not in (None, model.default_fusion):
                log.warning("No stage made the fusion %r, so the default is %r", self.fusion, model.default_fusion)
            if unsayable and context.corpus is not corpus:
                unsayable = context.corpus.measure(unsayable, runner, "reading the other held-out clips")
            judged = model
            if self.grammar is None and selection.repeats_phrases(transcripts):  # the list has the dev clips' own text
                judged = model.with_grammar(Grammar.from_phrases(dict.fromkeys(each.words for each in examples)))
            dev_wer = balance(judged, context.corpus, [*context.dev, *unsayable], runner, halves) if dev else {}
            for later_stage in last:
                later_stage(context)
            model.scorer.emissions.update(context.with_dev)
            # More EM would undo what a later stage has made of these models.
            kept = [name for name, values in likeliest.items() if _holds(model.scorer, name, values)]
            if held_out and dev and kept == list(likeliest):
                gmm.examples = [*examples, *dev]
                gmm.reestimate_jointly("with the held-out clips", self.settings.iterations, kept)
        skipped += filter(None, (selection.fault(example, grammar, model.words) for example in examples))
        return Trained(model.eval(), dev_wer, skipped + dev_skipped)

    def possible_fusions(self) -> list[str]:
        """The names of the fusions that the trained model may have."""
        first = self._untrained(self.streams, Grammar.word_loop(["any"])).fusions
        return [*first, *(name for name in LATER_FUSIONS if len(first) > 1 or name in map(robust_name, first))]

    def _present(self, examples: Sequence[Example]) -> dict[str, Stream]:
        """The streams that enough clips have to train on."""
        streams = {}
        for name, stream in self.streams.items():
            usable = sum(name in example.usable for example in examples)
            if 2 * usable >= len(examples):
                streams[name] = stream
            else:
                lacking = len(examples) - usable
                log.warning(
                    "Training without %s: %s in %d of %d clips", name, stream.source.lack, lacking, len(examples)
                )
        if not streams:
            raise InputError(f"none of the streams {', '.join(self.streams)} is in half of the training clips")
        return streams

    def _untrained(self, streams: Mapping[str, Stream], grammar: Grammar) -> Recognizer:
        words = self.settings.first_words(grammar.vocabulary)
        dims = {name: stream.dim for name, stream in streams.items()}
        fusions = {name: Fusion(SingleStream(name)) for name in streams}
        derived = {}
        if len(streams) > 1:
            if self.settings.concatenate:
                derived["concat"] = list(streams)
                fusions["concat"] = Fusion(ConcatenatedStream("concat", list(streams)))
            # These rules divide each score by its stream's dimension. The scale gives that back.
            fusions |= {name: Fusion(rule(dims=dims), mean(dims.values())) for name, rule in self.rules.items()}
        dims |= {name: sum(dims[part] for part in parts) for name, parts in derived.items()}
        scorer = Scorer({name: GaussianMixture(words.num_columns, dim) for name, dim in dims.items()}, derived)
        return Recognizer(streams, scorer, words, grammar, fusions, next(iter(fusions)))


def _values(module: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def _holds(scorer: Scorer, name: str, values: Tensor) -> bool:
    emissions = dict(scorer.emissions).get(name)
    return isinstance(emissions, GaussianMixture) and torch.equal(_values(emissions), values)


def media_of(utterances: Sequence[Utterance]) -> set[str]:
    """Which of "audio" and "video" any of a spread of the clips has."""
    media, errors = set(), []
    for utterance in utterances[:: max(len(utterances) // _PROBED, 1)]:
        try:
            recording = Recording(utterance.clip)
        except InputError as error:
            errors.append(str(error))
        else:
            media |= {name for name, has in (("audio", recording.has_audio), ("video", recording.has_video)) if has}
    if not media:
        raise InputError(listing("None of the clips that were tried can be read", errors))
    return media
