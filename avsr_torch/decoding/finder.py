"""The search for an unknown sentence: exact where the graph is small enough, and otherwise by a beam."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from math import inf

import numpy as np
import torch
from torch import Tensor

from avsr_torch.decoding.beam import BeamSearch
from avsr_torch.decoding.beam_plan import NO_HASHES, UNIGRAMS_ONLY, Plan, planned_arcs, text_hashes
from avsr_torch.decoding.exact import ExactSearch, best_paths, graph_for
from avsr_torch.decoding.hypothesis import Path
from avsr_torch.decoding.space import MAX_ARCS, SearchSpace
from avsr_torch.decoding.units import Settings
from avsr_torch.hmm import Graph
from avsr_torch.language.composition import Expansion

_EXACT_ARCS = 300_000  # the engine then takes some tenths of a millisecond a frame
_UNPRUNED_STEPS = 1_000_000  # an exact n-best search takes up to n squared steps an arc, and this some milliseconds
_TOKENS_PER_HYPOTHESIS = 50
_WIDENINGS = 3
_FRAMES_PER_THREAD = 500


class PathFinder:
    """Runs the search that `mode` asks for, which is `Decoder`'s argument `search`."""

    def __init__(self, space: SearchSpace, mode: str, settings: Settings) -> None:
        self.space, self.mode, self.settings = space, mode, settings
        self._graphs: dict[tuple[torch.device, torch.dtype], Graph] = {}

    def find(self, scores: Tensor, rows: Sequence[Tensor], nbest: int) -> list[list[Path]]:
        """The best paths of each sequence of a batch. `rows` are those, without their padding."""
        if nbest == 1 and (expansion := self._expansion) and any(lengths := [row.shape[0] for row in rows]):
            found = best_paths(scores, lengths, self._graph(scores, expansion), [expansion] * len(scores))
            return [paths if length else self._without_frames() for paths, length in zip(found, lengths, strict=True)]
        threads = min(torch.get_num_threads(), len(rows), sum(map(len, rows)) // _FRAMES_PER_THREAD)
        if threads < 2:
            return [self.finish(None, row, nbest) for row in rows]
        self._beam(nbest, 0)  # builds what the threads share
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda row: self.finish(None, row, nbest), rows))

    def begin(self, scores: Tensor, nbest: int) -> ExactSearch | BeamSearch:
        """A search for chunks that are like `scores`."""
        if nbest == 1 and (expansion := self._expansion):
            return ExactSearch(self._graph(scores, expansion), expansion)
        return self._beam(nbest, 0)

    def finish(self, search: ExactSearch | BeamSearch | None, scores: Tensor, nbest: int) -> list[Path]:
        """The best paths through all of `scores`, which `search` has had, if there is one.

        A beam that has reached the end of no sentence is widened, and tried again.
        """
        if scores.shape[0] == 0:
            return self._without_frames()
        paths = search.paths(final=True) if search else []
        for widenings in range(1 if search else 0, 1 if self._is_exact(nbest) else _WIDENINGS + 1):
            if paths:
                break
            search = self._beam(nbest, widenings)
            search.accept(scores)
            paths = search.paths(final=True)
        return paths

    def _without_frames(self) -> list[Path]:
        return [Path.empty(self.space.log_empty)] if self.space.log_empty > -inf else []

    def _is_exact(self, nbest: int) -> bool:
        if self._expansion is None:
            return False
        return self.mode == "exact" or len(self._expansion.arcs) * nbest**2 <= _UNPRUNED_STEPS

    def _beam(self, nbest: int, widenings: int) -> BeamSearch:
        beam, max_active = self.settings.beam * 2**widenings, self.settings.max_active * 4**widenings
        if nbest > 1:
            beam, max_active = 2 * beam, max(max_active, _TOKENS_PER_HYPOTHESIS * nbest)
        if widenings == _WIDENINGS:
            beam = inf
        if self._is_exact(nbest):
            beam, max_active = inf, sys.maxsize
        hashes = self._hashes if nbest > 1 else NO_HASHES
        plan = Plan(*self._arcs, hashes, beam, min(max_active, sys.maxsize), nbest, self.space.successors)
        return BeamSearch(self.space.composition, plan)

    @cached_property
    def _expansion(self) -> Expansion | None:
        if self.mode == "beam":
            return None
        expansion = self.space.expansion(MAX_ARCS if self.mode == "exact" else _EXACT_ARCS)
        if expansion is None and self.mode == "exact":
            raise ValueError(f"the whole graph has over {MAX_ARCS:,} arcs, too many for search='exact'")
        return expansion

    @cached_property
    def _arcs(self) -> tuple[np.ndarray, np.ndarray]:
        return planned_arcs(
            self.space.composition, self.settings.word_penalty, self.space.successors is not UNIGRAMS_ONLY
        )

    @cached_property
    def _hashes(self) -> np.ndarray:
        return text_hashes(self.space.composition.lexicon)

    @torch.no_grad()
    def _graph(self, scores: Tensor, expansion: Expansion) -> Graph:
        if (key := (scores.device, scores.dtype)) not in self._graphs:
            lexicon = self.space.composition.lexicon
            self._graphs[key] = graph_for(scores, lexicon, [expansion], self.settings.word_penalty)
        return self._graphs[key]
