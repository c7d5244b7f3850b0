"""`read_corpus` of `avsr_torch.data.corpora`, under its released path."""

from avsr_torch.data.corpora import read_corpus

__all__ = ["read_corpus"]
