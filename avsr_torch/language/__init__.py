"""Vocabulary and grammars, and their expansion to a `Graph`."""

from avsr_torch.language.grammar import Grammar, GrammarError, WordArc
from avsr_torch.language.lexicon import Lexicon, Network, Segment
from avsr_torch.language.text import split_words
from avsr_torch.language.word_models import WordModels

__all__ = ["Grammar", "GrammarError", "Lexicon", "Network", "Segment", "WordArc", "WordModels", "split_words"]
