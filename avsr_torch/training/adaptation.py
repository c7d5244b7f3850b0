"""Adapts a trained recogniser to a new speaker from a few clips, which need not hold every word."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.data.cache import FeatureCache
from avsr_torch.data.corpora.manifest import Utterance
from avsr_torch.emissions import GaussianMixture, NeuralEmissions
from avsr_torch.errors import InputError, listing
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import ProductHMM
from avsr_torch.language import Grammar
from avsr_torch.recognition import Recognizer
from avsr_torch.training.balance import balance
from avsr_torch.training.data import selection
from avsr_torch.training.data.corpus import LONGEST_CLIP, Batch, Corpus, Example
from avsr_torch.training.gradient import Schedule, Shuffled, descend
from avsr_torch.training.modules.em import Aligner
from avsr_torch.training.recipe import Trained
from avsr_torch.training.running.runner import Runner, Statistics
from avsr_torch.training.stages.cross_fitting import CrossFitting

log = logging.getLogger(__name__)

_BATCH_CLIPS = 4


class _Lesson(NamedTuple):
    place: int  # of its clip among the examples
    columns: Tensor  # [T]
    known: Tensor  # [T]: whether the frame is valid and aligned


@dataclass
class Adaptation:
    """Stands in for a `Recipe`. It changes the emission models of `model`, and with dev clips its balance.

    See `adaptation` in `conf/train.yaml`.
    """

    model: Recognizer
    passes: int
    transform_prior: float
    mean_prior: float
    schedule: Schedule
    fusion: str | None = None
    grammar: Grammar | None = None
    seed: int = 0
    versions: Sequence[tuple[nn.Module, ...]] = ((),)

    def __post_init__(self) -> None:
        if type(self.passes) is not int or self.passes < 0 or not min(self.transform_prior, self.mean_prior) > 0:
            raise InputError("adaptation needs a whole number of passes from 0 up, and priors above 0")
        model = self.model
        model.fusion(self.fusion)
        model.default_fusion, model.grammar = self.fusion or model.default_fusion, self.grammar or model.grammar
        if unknown := sorted(set(model.grammar.vocabulary) - set(model.words.vocabulary)):
            raise InputError(f"the model of init_from has no words {', '.join(unknown)}, and adapting adds none")

    @property
    def streams(self) -> Mapping[str, Stream]:
        return self.model.streams

    def train(
        self,
        utterances: Sequence[Utterance],
        dev_utterances: Sequence[Utterance] | None,
        runner: Runner,
        cache: FeatureCache,
        workers: int | None = None,
    ) -> Trained:
        model = self.model
        with runner.scratch() as scratch:
            corpus = Corpus(model.streams, cache, scratch, workers, self.seed)

            def read(part: Sequence[Utterance]) -> tuple[list[Example], list[str]]:
                copies = [Example(each, version) for each in part for version in self.versions]
                measured = corpus.measure(copies, runner, "reading the clips", LONGEST_CLIP) if copies else []
                return selection.sound_clips(measured, model.grammar, model.words)

            (examples, skipped), (dev, dev_skipped) = read(utterances), read(dev_utterances or ())
            if warnings := [warning for example in examples for warning in example.warnings]:
                log.warning(listing("Used as far as they go", warnings))
            emissions = self._emissions()
            # The first stream carries over to a new speaker best, so it aligns the clips for all.
            first = next(name for name in emissions if any(name in example.usable for example in examples))
            aligner = Aligner(model, {first: 1.0})
            if gaussians := {name: each for name, each in emissions.items() if isinstance(each, GaussianMixture)}:
                self._transform(gaussians, aligner, corpus, examples, runner)
            for name, network in emissions.items():
                if isinstance(network, NeuralEmissions):
                    self._fine_tune(name, network, aligner, corpus, examples, runner)
            model.threshold, model.strict_threshold = 0.0, None  # they were calibrated for other speakers
            dev = selection.unheard(dev, examples)
            dev_wer = balance(model, corpus, dev, runner, CrossFitting(dev)) if dev else {}
            return Trained(model.eval(), dev_wer, skipped + dev_skipped)

    def _emissions(self) -> dict[str, nn.Module]:
        """The emission models of the shared word models. A product HMM's own ones have other states."""
        products = [each.rule for each in self.model.fusions.values() if isinstance(each.rule, ProductHMM)]
        own = {key for product in products for name, key in product.reads.items() if key != name}
        if own:
            log.warning("Not adapted, as they have word models of their own: %s", ", ".join(sorted(own)))
        return {name: each for name, each in self.model.scorer.emissions.items() if name not in own}

    def _transform(
        self,
        gaussians: Mapping[str, GaussianMixture],
        aligner: Aligner,
        corpus: Corpus,
        examples: Sequence[Example],
        runner: Runner,
    ) -> None:
        model, frames = self.model, sum(example.length for example in examples)
        before = {name: (each.means.detach().clone(), each.covariances.detach()) for name, each in gaussians.items()}
        speech = model.words.num_columns - model.words.silence_states

        def collect(batch: Batch) -> Statistics:
            occupancy, columns, _, log_likelihood = aligner(batch)
            inputs = {name: model.scorer.inputs(batch.observations, name) for name in gaussians}
            return {
                "log_likelihood": log_likelihood.sum(dtype=torch.float64),
                "emissions": {
                    name: gaussians[name].statistics(features, occupancy * valid[..., None], columns)
                    for name, (features, valid) in inputs.items()
                },
            }

        def update(total: Statistics) -> None:
            for name, each in gaussians.items():
                statistics = total["emissions"][name]
                means, variances = (values.to(statistics["sums"]) for values in before[name])
                means, variances = self._moved(means - each.origin, variances, statistics, speech)
                each.assign(means + each.origin, variances)
            runner.log("adapting the Gaussians", {"log_likelihood": float(total["log_likelihood"]) / frames})

        if self.passes:
            batches = corpus.batches(examples, model.streams)
            runner.run("adapting the Gaussians", model, batches, collect, update, self.passes)

    def _moved(self, means: Tensor, variances: Tensor, statistics: Statistics, speech: int) -> tuple[Tensor, Tensor]:
        """One affine map of all means (MLLR), which reaches unheard words too, then a pull to each one's own frames."""
        counts, sums, squares = statistics["counts"][..., None], statistics["sums"], statistics["squares"]
        inputs = nn.functional.pad(means, (0, 1), value=1.0)
        # Silence has many frames and says little of the speaker, so only the words set the map.
        heard = inputs[:speech].flatten(0, 1)
        weights, errors = ((each / variances)[:speech].flatten(0, 1) for each in (counts, sums - counts * means))
        ridge = self.transform_prior * torch.ones_like(heard[0]).index_fill(0, heard.new_tensor(-1).long(), 0.01).diag()
        change = torch.linalg.solve(heard.T @ (weights.T[..., None] * heard) + ridge, errors.T @ heard)
        mapped = means + inputs @ change.T
        scatter = (squares - 2 * sums * mapped + counts * mapped.square()) / variances
        widening = (scatter[:speech].sum((0, 1)) + 1) / (counts[:speech].sum() + 1)
        return (sums + self.mean_prior * mapped) / (counts + self.mean_prior), variances * widening

    def _fine_tune(
        self,
        name: str,
        network: NeuralEmissions,
        aligner: Aligner,
        corpus: Corpus,
        examples: Sequence[Example],
        runner: Runner,
    ) -> None:
        places = {id(example): place for place, example in enumerate(examples)}

        def collect(batch: Batch) -> Statistics:
            occupancy, columns, _, _ = aligner(batch)
            share, state = occupancy.max(2)
            _, valid = self.model.scorer.inputs(batch.observations, name)
            rows = zip(batch.examples, columns.gather(1, state).cpu(), (valid & (share > 0)).cpu(), strict=True)
            lessons = [
                _Lesson(places[id(example)], states[: example.length].clone(), known[: example.length].clone())
                for example, states, known in rows
            ]
            return {"lessons": [lesson for lesson in lessons if lesson.known.any()]}

        def load(lessons: Sequence[_Lesson]) -> tuple[Batch, Sequence[_Lesson]]:
            return read([examples[lesson.place] for lesson in lessons]), lessons

        def loss(loaded: tuple[Batch, Sequence[_Lesson]]) -> Tensor:
            terms, (batch, lessons) = [], loaded
            inputs, _ = self.model.scorer.inputs(batch.observations, name)
            for padded, (_, columns, known) in zip(inputs, lessons, strict=True):
                features = padded[: len(columns)]
                log_posteriors = network.log_posteriors(features[None, :: network.stride])[0]
                steps = torch.arange(len(columns), device=columns.device) // network.stride
                terms.append(-log_posteriors[steps, columns][known])
            return torch.cat(terms).mean()

        batches = corpus.batches(examples, self.model.streams)
        read = corpus.batches((), self.model.scorer.parts([name])).load
        if lessons := runner.total(f"{name}: aligning", self.model, batches, collect)["lessons"]:
            # The output layer stays, or the network would unlearn the words that these clips lack.
            free = [each for each in network.parameters() if each.requires_grad]
            parameters = [each for each in free if each.shape[:1] != (network.num_states,)] or free
            shuffled = Shuffled(lessons, [len(lesson.columns) for lesson in lessons], _BATCH_CLIPS, load)
            # The network is in evaluation mode, in which cuDNN's recurrent layers have no backward pass.
            with torch.backends.cudnn.flags(enabled=False):
                descend(runner, f"{name}: adapting", network, parameters, shuffled, loss, self.schedule, self.seed)
