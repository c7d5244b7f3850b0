"""What the decoder asks of an acoustic model, and the answers of HMMs and of CTC models."""

import math
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import torch

from avsr_torch.decoding.ctc_graph import ctc_lexicon
from avsr_torch.decoding.ctc_lattices import Lattices
from avsr_torch.decoding.ctc_tokens import Tokens
from avsr_torch.hmm import Graph
from avsr_torch.language.automaton import UNKNOWN
from avsr_torch.language.lexicon_graph import FILLER, SILENCE, LexiconGraph, is_speech
from avsr_torch.language.subwords.graphs import SubwordGraphs

Task = Literal["text", "grammar", "ngram", "free"]


class Settings(NamedTuple):
    """As `Decoder` describes them."""

    beam: float
    max_active: int
    lm_weight: float = 1.0
    word_penalty: float = 0.0


class Units(Protocol):
    columns: range  # how many the scores may have
    vocabulary: Sequence[str]  # what can be said where there is no language
    fillers: Sequence[str]  # what may come between the words of a known text
    defaults: Mapping[Task, Settings]
    extra: Sequence[str]  # words that count as `<unk>` where an n-gram model lacks them

    def missing(self, words: Sequence[str]) -> list[str]:
        """Those of the words that have no model."""

    def lexicon(self, words: Sequence[str], strict: bool, log_unknown: tuple[float, float] = (0, 0)) -> LexiconGraph:
        """A graph with at least those of the words that have a model. See `ctc_lexicon` for the other arguments."""

    def lattices(self, texts: Sequence[Sequence[str]]) -> Lattices | None:
        """The texts' graphs, if they can be built without a lexicon."""


class WordGraphs:
    """Whole-word HMMs, or product HMMs."""

    def __init__(self, graphs: Mapping[str, Graph]) -> None:
        given = list(graphs.values()) if isinstance(graphs, Mapping) else []
        if not given or not all(isinstance(graph, Graph) and graph.batch_size is None for graph in given):
            raise ValueError("words must map each word to a single Graph: for a CTC model's tokens, see Decoder.ctc")
        self._graphs = dict(graphs)
        self.columns = range(max(graph.structure.num_columns for graph in graphs.values()), sys.maxsize)
        self.vocabulary: Sequence[str] = list(filter(is_speech, graphs))
        self.fillers: Sequence[str] = [FILLER] if FILLER in graphs else []
        self.extra: Sequence[str] = ()
        wide = Settings(300.0, 5000)  # the log densities of Gaussians differ by tens of nats a frame
        self.defaults: Mapping[Task, Settings] = {
            "text": Settings(math.inf, 1000),
            "grammar": wide,
            "ngram": wide,
            "free": wide,
        }

    def missing(self, words: Sequence[str]) -> list[str]:
        return [word for word in words if word not in self._graphs or word == SILENCE]

    def lexicon(self, words: Sequence[str], strict: bool, log_unknown: tuple[float, float] = (0, 0)) -> LexiconGraph:
        return self._lexicon

    def lattices(self, texts: Sequence[Sequence[str]]) -> Lattices | None:
        return None

    @cached_property
    @torch.inference_mode(False)  # it is kept, and a later call may want gradients
    @torch.enable_grad()
    def _lexicon(self) -> LexiconGraph:
        return LexiconGraph.side_by_side(self._graphs)


class Subwords(WordGraphs):
    """HMMs of phones or letters. The graphs that are listed are those of sounds."""

    def __init__(self, graphs: SubwordGraphs) -> None:
        super().__init__(graphs)
        self._spelled, self.vocabulary, self.extra = graphs, list(graphs.speller.pronunciations), graphs.added

    def missing(self, words: Sequence[str]) -> list[str]:
        return [word for word in super().missing(words) if not self._spelled.speller(word)]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def lexicon(self, words: Sequence[str], strict: bool, log_unknown: tuple[float, float] = (0, 0)) -> LexiconGraph:
        return self._spelled.tree(words)


def units_of(graphs: Mapping[str, Graph]) -> WordGraphs:
    return Subwords(graphs) if isinstance(graphs, SubwordGraphs) else WordGraphs(graphs)


class CTCUnits:
    """Tokens with a blank. `dictionary` is the words that have pronunciations, if those are used."""

    def __init__(self, tokens: Tokens, dictionary: Sequence[str] | None) -> None:
        self._tokens = tokens
        self.columns = range(len(tokens.names), len(tokens.names) + 1)
        self.vocabulary: Sequence[str] = [UNKNOWN]
        if dictionary is not None:
            tokens.check_dictionary()
            self.vocabulary = dictionary
        elif tokens.separator is None and not tokens.word_start:  # nothing shows where a word ends
            self.vocabulary = list(tokens.pieces)
        self.fillers: Sequence[str] = []
        self.extra: Sequence[str] = ()
        self.defaults: Mapping[Task, Settings] = {
            "text": Settings(300.0, 300),
            "grammar": Settings(60.0, 2000),
            "ngram": Settings(7.0, 30, 0.4, 1.0),  # chosen on LibriSpeech's dev set, with wav2vec2
            "free": Settings(10.0, 50),
        }

    def missing(self, words: Sequence[str]) -> list[str]:
        return [word for word in words if not is_speech(word) or not any(self._tokens.spellings(word))]

    @torch.inference_mode(False)
    def lexicon(self, words: Sequence[str], strict: bool, log_unknown: tuple[float, float] = (0, 0)) -> LexiconGraph:
        return ctc_lexicon(self._tokens, words, strict, log_unknown)

    def lattices(self, texts: Sequence[Sequence[str]]) -> Lattices | None:
        return Lattices(self._tokens, texts) if self._tokens.is_alphabet and texts else None
