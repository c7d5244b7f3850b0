"""The graph of a whole recording: sentences, with silence and other sound before, between and after them.

    before --a sentence--> its end --PAUSE--> after --GAP--> before

`PAUSE` and `FILLER` also loop at `before` and at `after`.
"""

from dataclasses import replace
from math import inf, log
from typing import Any

import numpy as np

from avsr_torch.decoding.background import OTHER, QUIET, background_chain
from avsr_torch.hmm import Graph
from avsr_torch.language.automaton import WordAutomaton
from avsr_torch.language.lexicon_graph import FILLER, SILENCE

PAUSE, GAP = "(between sentences)", "(before another sentence)"

# In nats, chosen on the dev clips of GRID and on held-out training clips of the digits.
_SENTENCE_COST = 30.0
_FILLER_COST, _FILLER_FRAME_COST = 10.0, 0.5
_HESITATION_COST = 0.02  # for a frame of silence inside a sentence: after 15 s, a new one is likelier than its sequel
_GAP_FRAMES = 15  # of quiet between two sentences, so that one word is not heard as two commands


def with_pauses(words: dict[str, Graph], lm_weight: float) -> dict[str, Graph]:
    """The word graphs, which include `SILENCE`, and those that `looped` adds to the language.

    Other sound begins where a word could, so its cost grows with theirs, by `lm_weight`.
    """
    silence = words[SILENCE]
    return words | {
        SILENCE: silence.with_weights(silence.log_weights - _HESITATION_COST),
        PAUSE: silence.with_weights(log_initial=silence.log_initial + log(0.5)),  # as the lexicon weights silence
        FILLER: background_chain([OTHER], words, -_FILLER_FRAME_COST, _FILLER_COST * max(lm_weight, 1)),
        GAP: background_chain([QUIET] * _GAP_FRAMES, words, -inf, 0.0),
    }


def weighted(language: WordAutomaton, weight: float) -> WordAutomaton:
    """With its log weights multiplied. What is impossible stays so."""
    fields = {name: getattr(language, name) for name in ("log_weights", "log_final", "log_backoffs")}
    return replace(language, **{n: np.multiply(x, weight, out=x.copy(), where=x > -inf) for n, x in fields.items()})


def looped(language: WordAutomaton) -> WordAutomaton:
    """Any number of the language's sentences. Its own nodes keep their numbers."""
    before, after, start = language.num_nodes, language.num_nodes + 1, language.start
    pause, filler, gap = range(len(language.vocabulary), len(language.vocabulary) + 3)
    opening, ends = slice(*language.first_arcs[start : start + 2]), np.flatnonzero(language.log_final > -inf)
    # Sources, targets, words and log weights.
    arcs: list[tuple[Any, ...]] = [
        (language.sources, language.targets, language.words, language.log_weights),
        (before, language.targets[opening], language.words[opening], language.log_weights[opening] - _SENTENCE_COST),
        (ends, after, pause, language.log_final[ends]),
        *(([node], node, sound, 0.0) for node in (before, after) for sound in (pause, filler)),
        ([after], before, gap, 0.0),
    ]
    rows = (np.broadcast_arrays(*row) for row in arcs)
    sources, targets, words, log_weights = map(np.concatenate, zip(*rows, strict=True))
    log_final = np.append(language.log_final, [0.0, 0.0])
    return replace(
        WordAutomaton.from_arcs(
            (*language.vocabulary, PAUSE, FILLER, GAP), sources, targets, words, log_weights, log_final
        ),
        start=before,
        backoffs=np.append(language.backoffs, [language.backoffs[start], -1]).astype(np.int32),
        log_backoffs=np.append(language.log_backoffs, [language.log_backoffs[start] - _SENTENCE_COST, 0.0]),
    )
