"""The recogniser: features, emissions, fusion and a grammar, saved and loaded as one."""

from avsr_torch.recognition.recognizer import Recognizer
from avsr_torch.recognition.transcript import Transcript, Word

__all__ = ["Recognizer", "Transcript", "Word"]
