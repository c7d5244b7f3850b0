"""From a recording to its transcript."""

from typing import TYPE_CHECKING

import torch

from avsr_torch.data.arrays import ArrayRecording
from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.recognition.observations import Observations, describe_gap
from avsr_torch.recognition.transcript import Transcript

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer


def observe(
    model: "Recognizer", recording: Recording | ArrayRecording, fusion: str | None
) -> tuple[Observations, tuple[str, ...]]:
    """A whole recording's features for `fusion`, as a batch of one, and warnings of what it lacks."""
    path = recording.clip.path
    streams = {name: model.streams[name] for name in model.scorer.parts(model.fusion(fusion).streams)}
    measured = {name: stream.source(recording).to(model.device) for name, stream in streams.items()}
    gaps = [f"{path}: {gap}" for name in streams if (gap := describe_gap(streams[name].source, measured[name]))]
    if not any(len(signal.valid) for signal in measured.values()):
        sources = [stream.source for stream in streams.values()]
        media = " or ".join(sorted({getattr(source, "stream", source.medium) for source in sources}))
        raise InputError(f"{path}: has no {media}, which fusion {fusion or model.default_fusion!r} needs")
    observations = Observations.collate([{name: streams[name](measured[name]) for name in streams}])
    return observations, (*recording.warnings, *dict.fromkeys(gaps))


def transcribe(model: "Recognizer", recording: Recording | ArrayRecording, fusion: str | None) -> Transcript:
    """See `Recognizer.transcribe`."""
    chosen = model.fusion(fusion)
    with torch.autocast(model.device.type, enabled=False):
        observations, warnings = observe(model, recording, fusion)
        if not any(valid.any() for valid in observations.valid.values()):
            return Transcript((), warnings)
        words = model.recognise(model.scorer(observations, chosen.streams), chosen)
    if words is None:
        seconds = int(observations.lengths[0]) / FRAME_RATE
        raise InputError(f"{recording.clip.path}: no sentence of the grammar fits into its {seconds:.2f} s")
    return Transcript(words, warnings)
