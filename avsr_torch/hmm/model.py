"""A hidden Markov model as a module: learnable transitions and any emissions."""

import warnings
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from avsr_torch.hmm import chunks, em_fit, functional
from avsr_torch.hmm.batch import Lengths
from avsr_torch.hmm.checks import as_tensor, check_shape
from avsr_torch.hmm.em_corpus import Corpus
from avsr_torch.hmm.em_report import FitReport
from avsr_torch.hmm.graph import Graph
from avsr_torch.hmm.labels import constrain
from avsr_torch.hmm.model_graph import LearnedGraph
from avsr_torch.hmm.model_inputs import (
    Sequences,
    blanked,
    check_label_lengths,
    filled,
    frame_mask,
    packed,
    padded,
    padding_value,
    present,
)
from avsr_torch.hmm.model_layout import check_not_a_column
from avsr_torch.hmm.model_parameters import log_rows
from avsr_torch.hmm.precision import writes_in_float64
from avsr_torch.hmm.protocols import (
    EMEmissions,
    GenerativeEmissions,
    InitializableEmissions,
    SizedEmissions,
    implements,
    members,
)
from avsr_torch.hmm.sampling import sample_paths


class Sample(NamedTuple):
    features: Tensor  # [B, T, ...]
    states: Tensor  # [B, T]


class HMM(LearnedGraph):
    """A hidden Markov model, trained by EM (`fit`) or by any optimiser (`loss`).

    Every method takes `features` as a padded tensor or array, [B, T, D] or [B, T] for symbols, with optional `lengths`
    [B], or as a list of sequences of any lengths. A frame that is all NaN, or a negative symbol, is missing and gives
    no evidence. `labels` are known states, in either form that `constrain` takes or as a list.

    Args:
        emissions: Any module from features [B, T, ...] to scores [B, T, S]. `fit` needs `EMEmissions`, and
            `sample` needs `GenerativeEmissions`.
        num_states: S, if the emissions have no attribute of that name.
        topology: "ergodic", or "left_to_right", which starts in state 0, stays or advances, and may end anywhere.
            `restrict` sets any other.
    """

    def __init__(self, emissions: nn.Module, num_states: int | None = None, topology: str = "ergodic") -> None:
        if not isinstance(emissions, nn.Module):
            raise ValueError(f"emissions must be a module such as GaussianMixture(states, dim), got {emissions!r}")
        count: Any = num_states
        if num_states is None and implements(emissions, SizedEmissions):
            count = emissions.num_states
        super().__init__(count)
        self.emissions: Any = emissions
        if topology == "left_to_right":
            self.restrict(self.allowed_arcs.triu().tril(1), torch.arange(count) == 0)
        elif topology != "ergodic":
            raise ValueError(f"topology must be 'ergodic' or 'left_to_right', got {topology!r}")

    @property
    def transitions(self) -> Tensor:
        """P(next state | state), [from, to]."""
        return self.graph().log_weights.exp().view_as(self.transition_logits)

    @property
    def initial(self) -> Tensor:
        """P(first state), [S]."""
        return self.graph().log_initial.exp()

    @torch.no_grad()
    @writes_in_float64
    def assign(self, transitions: Tensor | None = None, initial: Tensor | None = None) -> None:
        """Set the probabilities [from, to] and [S]. They replace the topology: what is zero is forbidden."""
        if transitions is not None:
            transitions = log_rows("transitions", transitions, self.transition_logits)
            self.restrict(arcs=transitions > -inf).transition_logits.copy_(transitions.nan_to_num(neginf=0))
        if initial is not None:
            initial = log_rows("initial", initial, self.initial_logits)
            self.restrict(starts=initial > -inf).initial_logits.copy_(initial.nan_to_num(neginf=0))

    def graph(self) -> Graph:
        """The current transitions as a graph, through which gradients reach the parameters."""
        dtype = torch.promote_types(self.transition_logits.dtype, torch.float32)
        log_transitions = self.transition_logits.where(self.allowed_arcs, -inf).log_softmax(1, dtype)
        log_initial = self.initial_logits.where(self.allowed_starts, -inf).log_softmax(0, dtype)
        return self._graph(log_transitions, log_initial, torch.zeros_like(log_initial))

    def scores(self, features: Sequences, lengths: Lengths = None) -> Tensor:
        """The emissions' scores [B, T, S], zero on missing frames: what the functions and streaming classes take."""
        # A stream's chunk may well be one frame long, and no score depends on the layout.
        return self._prepare(features, lengths, None, any_layout=True)[0]

    def forward(self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None) -> Tensor:
        """log p(features, known labels) [B]."""
        return functional.log_likelihood(*self._prepare(features, lengths, labels))

    def loss(self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None) -> Tensor:
        """The negative log-likelihood a frame, for an optimiser."""
        check_not_a_column(features, lengths)
        features, lengths = padded("features", features, lengths)
        frames = (frame_mask(features, lengths) & present(features)).sum().clamp(min=1)
        return -self(features, lengths, labels).sum() / frames

    def posteriors(self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None) -> Tensor:
        """p(state at t | all frames) [B, T, S]."""
        return functional.posteriors(*self._prepare(features, lengths, labels))

    def viterbi(
        self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None
    ) -> functional.BestPath:
        """The most likely path, as `.states` [B, T]."""
        return functional.viterbi(*self._prepare(features, lengths, labels))

    @torch.no_grad()
    def filter(self, features: Sequences, lengths: Lengths = None) -> Tensor:
        """p(state at t | frames up to t) [B, T, S], without gradients. Append missing frames to predict."""
        return chunks.forward(*self._prepare(features, lengths, None)).probabilities()

    @torch.no_grad()
    def sample(self, length: int, batch_size: int = 1) -> Sample:
        """Draw sequences from the model, among those that can end where it allows."""
        self._require("sample", GenerativeEmissions)
        if length < 1 or batch_size < 1:
            raise ValueError(f"length and batch_size must be positive, got {length} and {batch_size}")
        no_evidence = self.initial_logits.new_zeros(1, length, self.num_states)
        states = sample_paths(no_evidence, self.graph(), samples=batch_size)[:, 0]
        if states[0, 0] < 0:
            raise ValueError(f"the model has no path of {length} frames from an allowed start to an allowed end")
        return Sample(self.emissions.sample(states), states)

    @torch.no_grad()
    def sample_posterior(
        self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None, samples: int = 1
    ) -> Tensor:
        """Draw paths [samples, B, T] from p(states | features), with -1 past each length."""
        return sample_paths(*self._prepare(features, lengths, labels), samples)

    @torch.no_grad()
    @writes_in_float64
    def initialize(self, features: Sequences, lengths: Lengths = None, labels: Sequences | None = None) -> None:
        """Start the emissions from the data: by labels, an even split if no arc leads back, or else clustering."""
        self._require("initialize", InitializableEmissions)
        em_fit.initialize(self, Corpus(features, lengths, labels, self.num_states))

    @torch.no_grad()
    @writes_in_float64
    def fit(
        self,
        features: Sequences,
        lengths: Lengths = None,
        labels: Sequences | None = None,
        *,
        iterations: int = 500,
        tolerance: float = 1e-6,
        starts: int = 4,
        **update_options: float,
    ) -> FitReport:
        """Run EM, with momentum, until three iterations together gain less than `tolerance` nats a frame.

        Emissions whose parameters are still all zero are initialised `starts` times, and EM goes on from the start that
        is likeliest after a few iterations. Half as many further trials look for a better optimum near the one found.
        Any other emissions are continued from. `update_options`, such as `variance_floor`, go to the emissions'
        `update`. The report's diagnostics are also issued as warnings.
        """
        self._require("fit", EMEmissions)
        if iterations < 1 or starts < 1:
            raise ValueError(f"iterations and starts must be at least 1, got {iterations} and {starts}")
        corpus = Corpus(features, lengths, labels, self.num_states)
        report = em_fit.fit(self, corpus, iterations, tolerance, starts, update_options)
        for diagnostic in report.diagnostics:
            warnings.warn(diagnostic, stacklevel=4)
        return report

    def _prepare(
        self, features: Sequences, lengths: Lengths, labels: Sequences | None, any_layout: bool = False
    ) -> tuple[Tensor, Graph, Lengths]:
        if not any_layout:
            check_not_a_column(features, lengths)
        features, lengths = padded("features", features, lengths)
        inside = frame_mask(features, lengths)
        if isinstance(labels, list | tuple):
            check_label_lengths(labels, inside.sum(1))
            values = packed("labels", labels, None)[0].to(features.device)
            labels = values.new_zeros(*inside.shape, *values.shape[1:]).index_put_((inside,), values)
        known = None if labels is None else as_tensor(labels)
        seen = inside & present(features)
        return self._scores(features, lengths, seen, known), self.graph(), lengths

    def _scores(self, features: Tensor, lengths: Lengths, seen: Tensor | None, labels: Tensor | None) -> Tensor:
        if seen is not None:
            features = filled(features, seen, padding_value(self.emissions))
        scores = self.emissions(features)
        check_shape("the emissions' scores", scores, (*features.shape[:2], self.num_states))
        scores = scores if seen is None else blanked(scores, seen)
        return scores if labels is None else constrain(scores, labels, lengths)

    def _require(self, action: str, protocol: type) -> None:
        if not implements(self.emissions, protocol):
            methods = members(protocol)
            raise ValueError(
                f"{action} needs emissions with {' and '.join(f'`{method}`' for method in methods)}, which "
                f"{type(self.emissions).__name__} lacks. Any emissions can be trained with an optimiser, on `loss`"
            )
