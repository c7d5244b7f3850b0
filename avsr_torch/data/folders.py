"""The folder reader of `avsr_torch.data.corpora`."""

from avsr_torch.data.corpora.folders import read_corpus, read_folder

__all__ = ["read_corpus", "read_folder"]
