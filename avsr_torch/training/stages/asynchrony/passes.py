"""Embedded re-estimation through a product HMM."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from avsr_torch.language import Lexicon
from avsr_torch.language.subwords.graphs import SubwordGraphs, as_lexicon
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.training.alignment import expected_counts, transcript_grammar
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context


class ProductPasses:
    """Passes over `examples` in which the product HMM of `fusion`, whose models are `WordModels`, places the frames."""

    def __init__(self, context: Context, examples: Sequence[Example], fusion: Fusion) -> None:
        self.context, self.fusion, self.product, self.scorer = context, fusion, fusion.rule, context.model.scorer
        self.batches = context.corpus.batches(examples, self.product.models)
        self.frames = sum(example.length for example in examples)
        self._compiled: tuple[dict[str, Tensor], Lexicon | SubwordGraphs] | None = None

    def arc_counts(self) -> Tensor:
        """How often each arc is expected to be taken. This needs only the scores, whatever model gives them."""
        context = self.context
        return context.runner.total("asynchrony", context.model, self.batches, self._collect)["arcs"]

    def reestimate(self, mixtures: Mapping[str, int]) -> None:
        """Train the Gaussians and transitions of the streams in `mixtures`, splitting them up to those numbers."""
        emissions, size = self.scorer.emissions, 1
        while True:
            for name, most in mixtures.items():
                key = self.product.reads[name]
                emissions[key] = emissions[key].split(min(size, most))
            self._reestimate(f"product HMM: up to {min(size, max(mixtures.values()))} a state", list(mixtures))
            if size >= max(mixtures.values()):
                return
            size *= 2

    def _reestimate(self, title: str, trained: Sequence[str]) -> None:
        context, settings = self.context, self.context.settings

        def update(total: Statistics) -> None:
            for name in trained:
                gaussians = self.scorer.emissions[self.product.reads[name]]
                gaussians.update(total["emissions"][name], settings.variance_floor, settings.prior_count)
                # A stream's transitions enter each arc raised to its weight, and so do their gradients.
                self.product.models[name].update(total["transitions"][name] / self.product.weights[name])
            self._compiled = None
            context.runner.log(title, {"log_likelihood": float(total["log_likelihood"]) / self.frames})

        context.runner.run(
            title, context.model, self.batches, lambda batch: self._collect(batch, trained), update, settings.iterations
        )

    def _collect(self, batch: Batch, trained: Sequence[str] = ()) -> Statistics:
        product = self.product
        with torch.enable_grad():
            if self._compiled is None:
                leaves = {
                    name: words.log_transitions.detach().requires_grad_() for name, words in product.models.items()
                }
                own = {name: words.graphs(leaves[name]) for name, words in product.models.items()}
                self._compiled = leaves, as_lexicon(self.fusion.graphs(self.context.model.words, own))
            leaves, lexicon = self._compiled
            network = lexicon.expand_each([transcript_grammar(example.words) for example in batch.examples])
        scores = self.scorer(batch.observations, product.reads.values())
        tuples = self.fusion.tuples(self.context.model.words)[network.columns]
        log_likelihood, occupancy, arcs, *transitions = expected_counts(
            product.joined(scores.scores, scores.valid, tuples),
            scores,
            network,
            [product.coupling, *(leaves[name] for name in trained)],
            self.context.settings.method == "viterbi",
        )
        columns = dict(zip(product.models, tuples.unbind(2), strict=True))
        emissions = {}
        for name in trained:
            features, valid = self.scorer.inputs(batch.observations, product.reads[name])
            gaussians = self.scorer.emissions[product.reads[name]]
            emissions[name] = gaussians.statistics(features, occupancy * valid[..., None], columns[name].contiguous())
        return {
            "emissions": emissions,
            "transitions": {name: counts.double() for name, counts in zip(trained, transitions, strict=True)},
            "arcs": arcs.double(),
            "log_likelihood": log_likelihood.sum(dtype=torch.float64),
        }
