"""From transcribed recordings to a trained recogniser."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean
from typing import cast

from torch import nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.errors import InputError, listing
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import ConcatenatedStream, FusionRule, SingleStream
from avsr_torch.language import Grammar, NGram, Pronunciations, SubwordModels
from avsr_torch.language.subwords.models import AnyWordModels
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.grammars import check_trained, checked_lm
from avsr_torch.recognition.scoring import Scorer
from avsr_torch.training.data import selection
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.module import SpeechDataModule
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.context import Context, NamesFusions, Stage
from avsr_torch.training.stages.cross_fitting import CrossFitting
from avsr_torch.training.stages.gmm.settings import GmmSettings
from avsr_torch.training.stages.gmm.stage import GUIDE, learn_held_out_clips, train_gmm
from avsr_torch.training.stages.subwords.stage import train_subwords
from avsr_torch.training.units import UNITS, first_subwords, report_gaps

log = logging.getLogger(__name__)

_DEFAULTS = ("adaptive", "msp", "robust_audio")
_UNIT_STATES = 3
_USUAL_COLUMNS = 2000  # of sub-word models, which sizes a GPU's batches
_DEV_FRAMES = 10 * 60 * FRAME_RATE  # that sub-word models are tuned on, since each setting takes a search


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
        stages: what follows the Gaussian mixtures, in the order in which it runs.
        fusion: the model's default. None takes the first that it has of "adaptive", "msp", "robust_audio" and its
            first stream.
        grammar: None derives one from the transcripts.
        versions: the corruptions of each copy of a clip that is trained on.
        units: "words", "letters", or "phones", which are those of `pronunciations`.
        lm: takes the grammar's place. Without either, sentences of phones or letters get a trigram of the transcripts.
    """

    streams: Mapping[str, Stream]
    settings: GmmSettings
    rules: Mapping[str, Callable[..., nn.Module]]
    stages: Sequence[Stage] = ()
    fusion: str | None = None
    grammar: Grammar | None = None
    seed: int = 0
    versions: Sequence[tuple[nn.Module, ...]] = ((),)
    units: str = "words"
    pronunciations: Pronunciations | None = None
    lm: NGram | None = None

    def __post_init__(self) -> None:
        if self.grammar and self.lm:
            raise InputError("give either grammar or lm, not both")
        if self.units not in UNITS or (self.units == "phones") != bool(self.pronunciations):
            raise InputError(f"units must be words, letters, or phones with pronunciations, got {self.units!r}")
        names, added = [*self.streams, *self.rules], self._added_fusions()
        taken = {"concat", GUIDE, *(f"mmi_{name}" for name in self.streams), *added}
        for name in names:
            if name in taken or names.count(name) > 1 or "." in name or hasattr(nn.ModuleDict(), name):
                raise InputError(f"{name!r} can't name a stream or a rule, as it is taken or has a dot: choose another")
        possible = self.possible_fusions()
        if possible is not None and self.fusion not in (None, *possible):
            raise InputError(f"there is no fusion {self.fusion!r} for these streams; choose from {', '.join(possible)}")

    def train(self, data: SpeechDataModule, runner: Runner) -> Trained:
        """Without dev clips, a part of the training clips stands in for them, and is learned from last."""
        parts = data.utterances(self.grammar.vocabulary if self.grammar else ())
        train, dev = ([Example(each, version) for each in part for version in self.versions] for part in parts)
        transcripts = [*train, *dev][:: len(self.versions)]
        whole, is_open = self.units == "words", self._is_open(transcripts)
        grammar = self.grammar or selection.default_grammar(transcripts, is_open)
        words = self.first_words(transcripts, grammar)
        if isinstance(words, SubwordModels):
            report_gaps(words, transcripts[: len(parts[0])])
            listed = "the grammar" if self.grammar else "the phrases to be recognised"
            check_trained(words, () if is_open else grammar.vocabulary, listed)
        constraint = None if is_open and not whole else grammar
        with runner.scratch() as scratch:
            columns = self.settings.most_columns(grammar.vocabulary) if whole else _USUAL_COLUMNS
            corpus = data.corpus({}, runner.accelerator, columns, scratch)
            train, dev, skipped = self._read(corpus, train, dev, constraint, words)
            # A clip that failed in an earlier run may be readable now.
            runner.checkpoints.next([(each.frames, sorted(each.usable)) for each in [*train, *dev]])
            streams = self._present(train)
            if whole:
                spoken = selection.spoken_part(grammar, train)
                model = self._untrained(streams, self.settings.first_words(spoken.vocabulary), spoken)
            else:
                unspelled = set(words.missing(grammar.vocabulary))
                arcs = tuple(arc for arc in grammar.arcs if arc.word not in unspelled)
                model = self._untrained(streams, words, replace(grammar, arcs=arcs))
            train, dev, held_out = selection.with_dev(train, dev, self.seed)
            if not whole:
                tuned_on = selection.spread(dev, [each.length for each in dev], _DEV_FRAMES)
                clips = {each.utterance for each in tuned_on}
                train += [each for each in dev if held_out and each.utterance not in clips]
                dev = tuned_on
            if is_open:
                model.lm = checked_lm(model.words, self.lm or NGram.estimate(each.words for each in train))
            lists_phrases = self.grammar is None and not is_open and selection.repeats_phrases(transcripts)
            known = selection.allowed(dev, model.constraint)
            texts = {each.words for each in known}
            context = Context(
                model,
                replace(corpus, streams=model.streams),
                train,
                known,
                runner,
                self.settings,
                self.seed,
                CrossFitting(dev),
                dev_is_held_out=held_out,
                out_of_vocabulary=[each for each in dev if each.words not in texts],
                dev_grammar=Grammar.from_phrases(dict.fromkeys(e.words for e in train)) if lists_phrases else None,
            )
            for stage in train_gmm if whole else train_subwords, *self.stages:
                context = stage(context) or replace(context, maximum_likelihood=())
                wanted = [self.fusion, *_DEFAULTS, *model.fusions]
                model.default_fusion = next(name for name in wanted if name is not None and name in model.fusions)
            learn_held_out_clips(context)
        if self.fusion not in (None, model.default_fusion):
            log.warning("No stage made the fusion %r, so the default is %r", self.fusion, model.default_fusion)
        too_short = filter(None, (selection.fault(example, constraint, model.words) for example in train))
        return Trained(model.eval(), dict(context.dev_wer), [*data.skipped, *skipped, *too_short])

    def first_words(self, examples: Sequence[Example], grammar: Grammar) -> AnyWordModels:
        """The untrained models of those transcripts."""
        if self.units == "words":
            return self.settings.first_words(grammar.vocabulary)
        states = self.settings.states or _UNIT_STATES
        return first_subwords(examples, self.pronunciations, grammar, states, self.settings.silence_states)

    def _is_open(self, examples: Sequence[Example]) -> bool:
        """Whether the model gets an n-gram model in the place of a grammar."""
        if self.lm or self.grammar or self.units == "words" or selection.repeats_phrases(examples):
            return self.lm is not None
        log.info("No grammar or lm was given: recognising with a trigram model of the transcripts")
        return True

    def possible_fusions(self) -> list[str] | None:
        """The names of the fusions that the trained model may have, or None if a stage doesn't tell."""
        first = self._untrained(self.streams, self.settings.first_words(["any"]), Grammar.word_loop(["any"])).fusions
        told = all(isinstance(stage, NamesFusions) for stage in self.stages)
        return [*first, *self._added_fusions()] if told else None

    def _added_fusions(self) -> list[str]:
        stages = [stage for stage in self.stages if isinstance(stage, NamesFusions)]
        return [name for stage in stages for name in stage.fusions(list(self.streams))]

    def _read(
        self,
        corpus: Corpus,
        train: Sequence[Example],
        dev: Sequence[Example],
        grammar: Grammar | None,
        words: AnyWordModels,
    ) -> tuple[list[Example], list[Example], list[str]]:
        """The usable training and dev clips, with their features in the cache, and why the others are not."""
        selection.usable_clips(train, grammar, words)  # mistakes in the text show before minutes of decoding
        for stream in self.streams.values():
            stream.source.prepare()
        found = replace(corpus, streams=self.streams).extract([*train, *dev], "reading the clips", LONGEST_CLIP)
        dev, dev_skipped = selection.usable_clips(found[len(train) :], grammar, words)
        train, skipped = selection.usable_clips(found[: len(train)], grammar, words)
        if warnings := [warning for example in [*train, *dev] for warning in example.warnings]:
            log.warning(listing("Used as far as they go", warnings))
        return train, dev, skipped + dev_skipped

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

    def _untrained(self, streams: Mapping[str, Stream], words: AnyWordModels, grammar: Grammar) -> Recognizer:
        dims = {name: stream.dim for name, stream in streams.items()}
        fusions = {name: Fusion(SingleStream(name)) for name in streams}
        derived = {}
        if len(streams) > 1:
            if self.settings.concatenate:
                derived["concat"] = list(streams)
                fusions["concat"] = Fusion(ConcatenatedStream("concat", list(streams)))
            # These rules divide each score by its stream's dimension. The scale gives that back.
            rules = {name: cast(FusionRule, make(dims=dims)) for name, make in self.rules.items()}
            fusions |= {name: Fusion(rule, mean(dims.values())) for name, rule in rules.items()}
        dims |= {name: sum(dims[part] for part in parts) for name, parts in derived.items()}
        scorer = Scorer({name: GaussianMixture(words.num_columns, dim) for name, dim in dims.items()}, derived)
        return Recognizer(streams, scorer, words, grammar, fusions, next(iter(fusions)))
