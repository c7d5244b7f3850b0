"""What every model of a user's own parts must do."""

import json
from pathlib import Path

import torch

from avsr_torch import Recognizer
from avsr_torch.data.media import Recording


def wer(folder):
    return json.loads(Path(folder, "metrics.json").read_text())["wer"]


def listened(model: Recognizer, path, fusion=None):
    listener, sound = model.listen(sample_rate=16000, fusion=fusion), Recording(path).sound(16000)
    events = [event for chunk in sound.split(3000) for event in listener.feed(chunk)] + listener.finish()
    return [word for event in events if event.final for word in event.words]


def times(words):
    return torch.tensor([[word.start, word.end] for word in words])
