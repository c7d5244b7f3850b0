"""Streams that drift apart inside a word and meet at its ends (Dupont and Luettin, Model 2)."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from avsr_torch.fusion.evidence import evidence
from avsr_torch.fusion.product_hmm_arcs import ANCHOR, product_arcs, weight_pool
from avsr_torch.fusion.protocols import Weighting
from avsr_torch.fusion.weighting import frame_weights, inputs_of, powered
from avsr_torch.hmm import Graph
from avsr_torch.hmm.tracking import Watch, is_tracked


class ProductHMM(nn.Module):
    """Compiles the streams' word graphs to graphs whose states are tuples of one state from each stream.

    `graphs()` gives a graph for each word, and calling the module gives the scores that those graphs read. An arc's log
    weight is the weighted sum of the streams' own, not renormalised, plus its entry in `coupling`, which starts at 0.

    Args:
        models: for each stream, a mapping from word to `Graph`, or a module whose `graphs()` returns one.
            The weights of those graphs may change later, but not their arcs.
        weights: each stream's exponent.
        max_lag: how far a stream may run ahead, in states of the word's finest model. None sets no bound.
            States count as following one another in the order of their numbers.
        silence: the word in which a stream may be alone, at either end of each other word.
        weighting: a module that gives the emissions a weight for each frame. The arcs keep `weights`.
        reads: the name of the scores that a stream's graphs read, where that is not the stream's own.
        scales: multiply each stream's scores as well as `weights` do, but not its arcs. A `weighting` replaces both.

    >>> from avsr_torch.hmm import viterbi
    >>> from avsr_torch.language import WordModels
    >>> models = {"audio": WordModels({"yes": 6}, 0), "video": WordModels({"yes": 3}, 0)}
    >>> product = ProductHMM(models, {"audio": 0.7, "video": 0.3})
    >>> scores = product({"audio": torch.randn(2, 50, 6), "video": torch.randn(2, 50, 3)})
    >>> path = viterbi(scores, product.graphs()["yes"])
    >>> product.columns[path.states[0, -1]]
    tensor([5, 2])
    """

    kept: Tensor  # [A]: the arcs that pruning has left
    columns: Tensor  # [N, streams]: the streams' columns that each of the product's columns joins
    _pruned_by = Watch()

    def __init__(
        self,
        models: Mapping[str, Any],
        weights: Mapping[str, float],
        max_lag: int | None = None,
        silence: str | None = None,
        weighting: Weighting | None = None,
        reads: Mapping[str, str] | None = None,
        scales: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        if not models or set(weights) != set(models) or not all(0 <= weight < inf for weight in weights.values()):
            raise ValueError(f"expected a weight of at least 0 for each of {list(models)}, got {dict(weights)}")
        if max_lag is not None and (type(max_lag) is not int or max_lag < 0):
            raise ValueError(f"expected max_lag to be None or a whole number from 0 up, got {max_lag!r}")
        if weighting is not None and set(weighting.streams) != set(models):
            raise ValueError(f"expected a weighting of {list(models)}, got one of {list(weighting.streams)}")
        self.models, self.weights, self.max_lag, self.silence = dict(models), dict(weights), max_lag, silence
        self.weighting, self.reads = weighting, {name: (reads or {}).get(name, name) for name in models}
        self.scales = {name: (scales or {}).get(name, 1.0) for name in models}
        self.streams = tuple(dict.fromkeys([*models, *self.reads.values(), *inputs_of(weighting)]))
        self.trainable = nn.ModuleDict({name: each for name, each in models.items() if isinstance(each, nn.Module)})

        own = list(self._own_graphs().values())
        self.vocabulary = tuple(own[0])
        if unshared := {word for graphs in own for word in graphs.keys() ^ own[0].keys()}:
            raise ValueError(f"expected every stream to have the same words, but not all have {sorted(unshared)}")
        if not self.vocabulary or silence not in (None, *self.vocabulary):
            raise ValueError(f"expected some words, and silence={silence!r} among them, got {list(self.vocabulary)}")
        self._all = product_arcs(own, self.vocabulary, max_lag, silence)
        self._widths = [max(graph.structure.num_columns for graph in graphs.values()) for graphs in own]
        like = own[0][self.vocabulary[0]].log_weights
        self.coupling = nn.Parameter(like.new_zeros(len(self._all.source)))
        self.register_buffer("kept", torch.ones_like(self.coupling, dtype=torch.bool))
        self._follow_pruning()
        self.register_load_state_dict_post_hook(ProductHMM._follow_pruning)

    def forward(
        self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None = None, columns: Tensor | None = None
    ) -> Tensor:
        """Scores `[B, T, N]` from each stream's `[B, T, P]`; `[B, T, K]` with each sequence's own `columns` [B, K]."""
        tuples = self.current_columns()
        return self.joined(scores, valid, tuples if columns is None else tuples[columns])

    def current_columns(self) -> Tensor:
        """`columns`, after any change to `kept`."""
        self._notice_pruning()
        return self.columns

    def joined(self, scores: Mapping[str, Tensor], valid: Mapping[str, Tensor] | None, tuples: Tensor) -> Tensor:
        """The scores of any `tuples` of the streams' columns: `[N, streams]`, or `[B, K, streams]`."""
        shapes = {key: tuple(scores[key].shape) for key in self.reads.values() if key in scores}
        if len({shape[:-1] for shape in shapes.values()}) != 1:
            raise ValueError(f"expected scores with one B and T for some of {list(self.reads.values())}, got {shapes}")
        fixed = {name: weight * self.scales[name] for name, weight in self.weights.items()}
        weights = fixed if self.weighting is None else frame_weights(self.weighting, scores, valid)
        tuples = tuples if tuples.ndim == 2 else tuples.unsqueeze(1)
        known, exponents, read = [], [], []
        for (name, key), width, own in zip(self.reads.items(), self._widths, tuples.unbind(-1), strict=True):
            if key in shapes:
                if shapes[key][-1] < width:
                    raise ValueError(f"expected at least {width} columns in scores[{key!r}], got {shapes[key]}")
                known.append(evidence([key], scores, valid)[0][key])
                exponents.append(weights[name])
                read.append(own.contiguous())
        tensors = [each for each in known + exponents if isinstance(each, Tensor)]
        if tuples.ndim == 2 and known[0].is_cpu and not is_tracked(*tensors):
            from avsr_torch.fusion.product_hmm_cpu import joined  # Numba is imported on first use

            return joined(known, exponents, read)
        first, *others = (
            powered(each, exponent).gather(-1, own.expand(*each.shape[:-1], -1))
            for each, exponent, own in zip(known, exponents, read, strict=True)
        )
        return sum(others, first)

    def graphs(self, own: Mapping[str, Mapping[str, Graph]] | None = None) -> dict[str, Graph]:
        """Each word's product graph, differentiable in `coupling` and in the streams' graphs, or in `own` instead."""
        self._notice_pruning()
        log_arcs, arcs = (self._log_products(own) + self.coupling)[self.kept], self._arcs
        words = np.arange(len(self.vocabulary) + 1)
        firsts, first_arcs = np.searchsorted(arcs.words, words), np.searchsorted(arcs.arc_words, words)

        def log_ends(anchored: np.ndarray, state: np.ndarray) -> Tensor:
            states = torch.from_numpy(state[anchored]).to(log_arcs.device)
            return log_arcs.new_full((firsts[-1],), -inf).scatter(0, states, log_arcs[np.flatnonzero(anchored)])

        entries, exits = arcs.source == ANCHOR, arcs.target == ANCHOR
        log_initial, log_final = log_ends(entries, arcs.target), log_ends(exits, arcs.source)
        graphs = {}
        for index, word in enumerate(self.vocabulary):
            first, end = firsts[index : index + 2]
            inner = np.arange(*first_arcs[index : index + 2])
            inner = inner[~(entries[inner] | exits[inner])]
            graphs[word] = Graph.from_arcs(
                torch.from_numpy(arcs.source[inner] - first).to(log_arcs.device),
                torch.from_numpy(arcs.target[inner] - first).to(log_arcs.device),
                log_arcs[inner],
                log_initial[first:end],
                log_final[first:end],
                columns=torch.arange(first, end, device=log_arcs.device),
            )
        return graphs

    def word_columns(self, word: str) -> slice:
        """The columns of the scores that `word` reads."""
        self._notice_pruning()
        index = self.vocabulary.index(word)
        return slice(*np.searchsorted(self._arcs.words, [index, index + 1]).tolist())

    @torch.no_grad()
    def update(self, counts: Tensor, prior_count: float = 1.0) -> None:
        """Learn the asynchrony: the M-step, from expected `counts`, the log-likelihood's gradient in `coupling`.

        Each tuple's arcs become probabilities, drawn towards the streams' own by `prior_count` visits.
        """
        if not prior_count > 0:
            raise ValueError(f"expected a prior_count above 0, got {prior_count}")
        arcs, log_products = self._all, self._log_products().cpu().double()
        rows = np.where(arcs.source == ANCHOR, len(arcs.words) + arcs.arc_words, arcs.source)

        def shares(amounts: Tensor) -> Tensor:
            amounts = amounts * self.kept.cpu()
            return amounts / _group_totals(amounts, rows)

        coupling = shares(self._checked(counts) + prior_count * shares(log_products.exp())).log() - log_products
        self.coupling.copy_(torch.where(coupling.isfinite(), coupling, 0.0))

    @torch.no_grad()
    def prune(self, counts: Tensor, threshold: float = 0.05) -> None:
        """Drop each arc taken at most `threshold` times an example of its word, and the tuples that this cuts off.

        The arcs along which no stream is ahead always stay, so a word can still be as short or as long as before.
        """
        arcs, counts, kept = self._all, self._checked(counts), self.kept.numpy(force=True)
        examples = _group_totals(counts * counts.new_tensor(arcs.source == ANCHOR), arcs.arc_words)
        left = arcs.on_paths(kept & ((counts > threshold * examples).numpy(force=True) | arcs.synchronous))
        # Where the topologies allow no synchronous path, a rare word may be left with none at all.
        left |= kept & ~np.isin(arcs.arc_words, arcs.arc_words[left])
        self.kept.copy_(torch.from_numpy(left))
        self._follow_pruning()

    @torch.no_grad()
    def reweighted(
        self,
        weights: Mapping[str, float] | None = None,
        weighting: Weighting | None = None,
        names: Mapping[str, str] | None = None,
    ) -> "ProductHMM":
        """A copy over the same `models`, with all that this one has learned, and with `weighting` or none.

        With `names`, each stream takes a new name, and reads the scores of that name as they come.
        """
        models, weights, reads, scales = self.models, weights or self.weights, self.reads, self.scales
        if names:
            models, weights = ({names[name]: each[name] for name in self.models} for each in (models, weights))
            reads, scales = {}, {}
        copy = ProductHMM(models, weights, self.max_lag, self.silence, weighting, reads, scales)
        copy.coupling.copy_(self.coupling)
        copy.kept.copy_(self.kept)
        copy._follow_pruning()
        return copy.train(self.training)

    def _own_graphs(self) -> dict[str, Mapping[str, Graph]]:
        return {name: each if isinstance(each, Mapping) else each.graphs() for name, each in self.models.items()}

    def _log_products(self, own: Mapping[str, Mapping[str, Graph]] | None = None) -> Tensor:
        own, total = own or self._own_graphs(), torch.zeros_like(self.coupling)
        for name, factors in zip(self.models, self._all.factors.T, strict=True):
            moves = weight_pool([own[name][word] for word in self.vocabulary])[factors]
            total = total + torch.where(moves.isneginf(), -inf, self.weights[name] * moves)
        return total

    def _notice_pruning(self) -> None:
        if self._pruned_by.sees_change(self.kept):
            self._follow_pruning()

    @torch.inference_mode(False)  # `columns` is kept, and a later call may need to save it for a backward pass
    def _follow_pruning(self, *_: object) -> None:
        self._pruned_by = Watch(self.kept)
        self._arcs = self._all.part(self.kept.numpy(force=True))
        self.register_buffer("columns", torch.tensor(self._arcs.columns, device=self.kept.device), persistent=False)

    def _checked(self, counts: Tensor) -> Tensor:
        if counts.shape != self.coupling.shape or not (counts >= 0).all():
            raise ValueError(f"expected {len(self.coupling)} counts of at least 0, got shape {list(counts.shape)}")
        return counts.cpu().double()  # not every device has float64


def _group_totals(amounts: Tensor, groups: np.ndarray) -> Tensor:
    """For each amount, the sum of its group."""
    index = torch.from_numpy(groups)
    return amounts.new_zeros(groups.max() + 1).index_add_(0, index, amounts)[index]
