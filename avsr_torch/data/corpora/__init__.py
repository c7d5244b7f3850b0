"""Corpora: one small reader for each format. `formats.py` lists them, and says how to add one."""

from avsr_torch.data.corpora.files import CorpusFiles
from avsr_torch.data.corpora.formats import FORMATS, read_corpus
from avsr_torch.data.corpora.manifest.reader import read_manifest
from avsr_torch.data.corpora.utterance import Utterance, check_share

__all__ = ["FORMATS", "CorpusFiles", "Utterance", "check_share", "read_corpus", "read_manifest"]
