"""Vocabulary and grammars, and their expansion to a `Graph`."""

from avsr_torch.language.grammar import Grammar, GrammarError, WordArc
from avsr_torch.language.lexicon import Lexicon, Network, Segment
from avsr_torch.language.ngram import NGram, NGramError
from avsr_torch.language.pronunciation_files import PronunciationError
from avsr_torch.language.pronunciations import Pronunciation, Pronunciations
from avsr_torch.language.subwords.models import SubwordModels
from avsr_torch.language.text import split_words
from avsr_torch.language.word_models import WordModels

__all__ = [
    "Grammar",
    "GrammarError",
    "Lexicon",
    "NGram",
    "NGramError",
    "Network",
    "Pronunciation",
    "PronunciationError",
    "Pronunciations",
    "Segment",
    "SubwordModels",
    "WordArc",
    "WordModels",
    "split_words",
]
