"""Sound that a known text leaves out, such as a cough or a remark. It would attract words if only silence held it."""

from collections.abc import Sequence
from math import inf, nan

import numpy as np
import torch
from torch import Tensor

from avsr_torch.decoding.background import OTHER, QUIET, background_chain
from avsr_torch.hmm import Graph
from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.language.lexicon_graph import FILLER, SILENCE

_BEFORE, _AFTER = "(before the text)", "(after the text)"
_PAUSE = [QUIET] * 10  # frames between a remark and the text

# In spreads, from a frame's best score down to its mean one: what a frame of a remark costs, and one of its pauses.
# Chosen on joined dev clips of GRID and AN4. A cheaper remark takes the text's own words in noise.
_REMARK_COST, _PAUSE_COST = 0.45, 1.0


def with_any_speech(scores: Tensor) -> Tensor:
    """Scores `[T, P]` for `with_remarks`, in which `OTHER` fits any speech, though a little worse than its own words.

    `QUIET` gets a cost too, which each remark pays, so that a text is not scattered over the speech that it leaves out.
    """
    own, quiet, informed = scores[:, :QUIET], scores[:, QUIET], scores[:, OTHER].isfinite()
    best = own.amax(1)
    spread = best - own.nan_to_num(neginf=nan).nanmean(1)
    other = (best - _REMARK_COST * spread).where(informed, -inf).maximum(quiet)
    return torch.cat([own, (quiet - _PAUSE_COST * spread)[:, None], other[:, None]], 1)


def with_remarks(words: dict[str, Graph], text: Sequence[str]) -> tuple[dict[str, Graph], WordAutomaton]:
    """The graphs and the language of `text`, with remarks before, inside and after it if `words` have `SILENCE`."""
    if SILENCE not in words:
        return words, WordAutomaton.from_text(text)
    chains = {FILLER: [*_PAUSE, OTHER, *_PAUSE], _BEFORE: [OTHER, *_PAUSE], _AFTER: [*_PAUSE, OTHER]}
    graphs = {name: background_chain(columns, words, 0.0, 0.0) for name, columns in chains.items()}
    inner = WordAutomaton.from_text(text, [FILLER])
    sources, targets = (np.append(nodes, [0, len(text)]) for nodes in (inner.sources, inner.targets))
    arcs = np.append(inner.words, len(inner.vocabulary) + np.arange(2)), np.zeros(len(sources))
    language = WordAutomaton.from_arcs((*inner.vocabulary, _BEFORE, _AFTER), sources, targets, *arcs, inner.log_final)
    return words | graphs, language
