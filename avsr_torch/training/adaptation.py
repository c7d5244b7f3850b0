"""Adapts a trained recogniser to a new speaker from a few clips, which need not hold every word."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from avsr_torch.data.corpora import Utterance
from avsr_torch.emissions import GaussianMixture, NeuralEmissions
from avsr_torch.emissions.tied import own_states, untied
from avsr_torch.errors import InputError, listing
from avsr_torch.features.stream import Stream
from avsr_torch.fusion import ProductHMM, SingleStream
from avsr_torch.language import Grammar
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.data import selection
from avsr_torch.training.data.batches import BatchSize, Shuffled, batch_size_on
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.data.module import SpeechDataModule
from avsr_torch.training.gradient import Schedule, descend
from avsr_torch.training.modules.base import recognise
from avsr_torch.training.modules.em import gaussian_statistics
from avsr_torch.training.recipe import Trained
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.stages.balance import balance
from avsr_torch.training.stages.cross_fitting import CrossFitting

log = logging.getLogger(__name__)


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
    batch_size: BatchSize = 4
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
        if unknown := model.words.missing(model.grammar.vocabulary):
            raise InputError(f"the model of init_from has no words {', '.join(unknown)}, and adapting adds none")
        model.lm = None if self.grammar else model.lm
        model.scorer.stop_adapting(model.streams)

    @property
    def streams(self) -> Mapping[str, Stream]:
        return self.model.streams

    def possible_fusions(self) -> list[str]:
        return list(self.model.fusions)

    def train(self, data: SpeechDataModule, runner: Runner) -> Trained:
        model = self.model
        with runner.scratch() as scratch:
            corpus = data.corpus(model.streams, runner.accelerator, model.words.num_columns, scratch)

            def read(part: Sequence[Utterance]) -> tuple[list[Example], list[str]]:
                copies = [Example(each, version) for each in part for version in self.versions]
                found = corpus.extract(copies, "reading the clips", LONGEST_CLIP)
                return selection.usable_clips(found, model.constraint, model.words)

            (examples, skipped), (dev, dev_skipped) = map(read, data.utterances(model.words.vocabulary))
            dev = selection.unheard(dev, examples)
            if warnings := [warning for example in examples for warning in example.warnings]:
                log.warning(listing("Used as far as they go", warnings))
            emissions = self._emissions()
            # The first stream carries over to a new speaker best, so it aligns the clips for all.
            first = next(name for name in emissions if any(name in example.usable for example in examples))
            aligner = Aligner(model, {first: 1.0})
            if gaussians := {
                name: each for name, each in emissions.items() if isinstance(untied(each), GaussianMixture)
            }:
                self._transform(gaussians, aligner, corpus, examples, runner)
            for name, network in emissions.items():
                if isinstance(untied(network), NeuralEmissions):  # the first, once adapted, aligns better for the next
                    self._fine_tune(name, untied(network), corpus, aligner.align(examples, corpus, runner), dev, runner)
            model.threshold, model.strict_threshold = 0.0, None  # they were calibrated for other speakers
            dev_wer = balance(model, corpus, dev, runner, CrossFitting(dev))
            return Trained(model.eval(), dev_wer, [*data.skipped, *skipped, *dev_skipped])

    def _emissions(self) -> dict[str, nn.Module]:
        """The emission models of the shared word models. A product HMM's own ones have other states."""
        products = [each.rule for each in self.model.fusions.values() if isinstance(each.rule, ProductHMM)]
        own = {key for product in products for name, key in product.reads.items() if key != name}
        if own:
            log.warning("Not adapted, as they have word models of their own: %s", ", ".join(sorted(own)))
        return {name: each for name, each in self.model.scorer.emissions.items() if name not in own}

    def _transform(
        self,
        emissions: Mapping[str, nn.Module],
        aligner: Aligner,
        corpus: Corpus,
        examples: Sequence[Example],
        runner: Runner,
    ) -> None:
        model, frames = self.model, sum(example.length for example in examples)
        gaussians = {name: untied(each) for name, each in emissions.items()}
        before = {name: (each.means.detach().clone(), each.covariances.detach()) for name, each in gaussians.items()}

        def collect(batch: Batch) -> Statistics:
            occupancy, columns, _, log_likelihood = aligner(batch)
            inputs = {name: model.scorer.inputs(batch.observations, name) for name in gaussians}
            return {
                "log_likelihood": log_likelihood.sum(dtype=torch.float64),
                "emissions": {
                    name: gaussian_statistics(emissions[name], features, occupancy * valid[..., None], columns)
                    for name, (features, valid) in inputs.items()
                },
            }

        def update(total: Statistics) -> None:
            for name, each in gaussians.items():
                statistics = total["emissions"][name]
                means, variances = (values.to(statistics["sums"]) for values in before[name])
                speech = each.num_states - model.words.silence_states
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
        corpus: Corpus,
        examples: Sequence[Example],
        dev: Sequence[Example],
        runner: Runner,
    ) -> None:
        model, streams = self.model, self.model.scorer.parts([name])

        def loss(batch: Batch) -> Tensor:
            terms = []
            inputs, valid = model.scorer.inputs(batch.observations, name)
            states = own_states(model.scorer.emissions[name], batch.alignments)
            for features, known, columns, each in zip(inputs, valid, states, batch.examples, strict=True):
                log_posteriors = network.log_posteriors(features[None, : each.length : network.stride])[0]
                (frames,) = (known & (columns >= 0)).nonzero(as_tuple=True)
                terms.append(-log_posteriors[frames // network.stride, columns[frames]])
            return torch.cat(terms).mean()

        aligned = [each for each in examples if each.is_aligned and each.usable.issuperset(streams)]
        size, load = batch_size_on(runner.accelerator, self.batch_size), partial(corpus.load, features=streams)
        # The output layer stays, or the network would unlearn the words that these clips lack.
        free = [each for each in network.parameters() if each.requires_grad]
        descend(
            runner,
            f"{name}: adapting",
            model,
            [each for each in free if each.shape[:1] != (network.num_states,)] or free,
            Shuffled(aligned, [each.length for each in aligned], size, load),
            loss,
            self.schedule,
            self.seed,
            dev=corpus.batches(dev, streams),
            recognise=partial(recognise, model, Fusion(SingleStream(name))),
        )
