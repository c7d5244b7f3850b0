"""A corpus of drawn talking faces."""

from avsr_torch.data.synthetic.corpus import write_corpus
from avsr_torch.data.synthetic.face import FACE

__all__ = ["FACE", "write_corpus"]
