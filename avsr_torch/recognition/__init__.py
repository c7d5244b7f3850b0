"""The recogniser: features, emissions, fusion and a grammar, saved and loaded as one."""

from avsr_torch.recognition.cutting import Event
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.listening import Listener
from avsr_torch.recognition.recognizer import Recognizer
from avsr_torch.recognition.transcript import Transcript, Word

__all__ = ["Event", "Fusion", "Listener", "Recognizer", "Transcript", "Word"]
