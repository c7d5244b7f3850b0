"""From a recording to its transcript."""

from dataclasses import replace
from math import inf
from typing import Any, cast

import torch

from avsr_torch.data.media import Recording
from avsr_torch.data.media.arrays import ArrayRecording
from avsr_torch.errors import InputError
from avsr_torch.features import FRAME_RATE, AudioSource, Signal, Source
from avsr_torch.features.checks import extract
from avsr_torch.language import SubwordModels
from avsr_torch.recognition.observations import Observations, describe_gap, sounding
from avsr_torch.recognition.online import OnlineRecognizer, media_of, obstacle
from avsr_torch.recognition.pipeline import Pipeline
from avsr_torch.recognition.transcript import Transcript


def observe(pipeline: Pipeline, recording: Recording | ArrayRecording) -> tuple[Observations, tuple[str, ...]]:
    """A whole recording's features, as a batch of one, and warnings of what it lacks."""
    _refuse_photograph(recording)
    path, streams = recording.clip.path, pipeline.streams
    signals = {name: extract(stream.source, recording).to(pipeline.device) for name, stream in streams.items()}
    gaps = [f"{path}: {gap}" for name in streams if (gap := _gap(streams[name].source, signals[name], recording))]
    if not any(len(signal.valid) for signal in signals.values()):
        raise pipeline.lacking(path)
    observations = Observations.collate([{name: streams[name](signals[name]) for name in streams}])
    return observations, (*recording.warnings, *dict.fromkeys(gaps))


@torch.no_grad()
def transcribe(pipeline: Pipeline, recording: Recording | ArrayRecording, nbest: int | None = None) -> Transcript:
    """See `Recognizer.transcribe`."""
    with torch.autocast(pipeline.device.type, enabled=False):
        if isinstance(recording, Recording) and not obstacle(pipeline):
            found = _in_pieces(pipeline, recording, nbest)
        else:
            found = _whole(pipeline, recording, nbest)
    rates = [cast(AudioSource, each.source).rate for each in pipeline.streams.values() if each.source.medium == "audio"]
    if isinstance(pipeline.words, SubwordModels) and (recording.sample_rate or inf) < max(rates, default=0):
        lack = (
            f"is sampled at {recording.sample_rate} Hz, and lacks the high frequencies of the model's {max(rates)} Hz"
        )
        return replace(found, warnings=(*found.warnings, f"{recording.clip.path}: {lack}"))
    return found


def _in_pieces(pipeline: Pipeline, recording: Recording, nbest: int | None) -> Transcript:
    """A long recording is never in memory as a whole."""
    _refuse_photograph(recording)
    path = recording.clip.path
    online = OnlineRecognizer(pipeline, media_of(recording.has_audio, recording.has_video), path, nbest=nbest)
    buffer = online.buffer
    events = [event for piece in recording.pieces(buffer.rate, buffer.sees) for event in online.feed(piece)]
    events += online.finish()
    if not online.now:
        raise pipeline.lacking(path)
    if online.too_short:
        raise _too_short(path, online.now)
    warnings = *recording.warnings, *(f"{path}: {lack}" for lack in buffer.close())
    return replace(Transcript.of_events(events, online.now / FRAME_RATE, nbest), warnings=warnings)


def _whole(pipeline: Pipeline, recording: Recording | ArrayRecording, nbest: int | None) -> Transcript:
    observations, warnings = observe(pipeline, recording)
    frames = int(observations.lengths[0])
    (found,) = pipeline.decoder.decode(pipeline.stretch(observations, 0, frames)[None], [frames])
    if found is None and any(valid.any() for valid in observations.valid.values()):
        raise _too_short(recording.clip.path, frames)
    events = (pipeline.event(each, nbest) for each in found or ())
    return replace(Transcript.of_events(events, frames / FRAME_RATE, nbest), warnings=warnings)


def _too_short(path: object, frames: int) -> InputError:
    return InputError(f"{path}: no sentence of the grammar fits into its {frames / FRAME_RATE:.2f} s")


def _gap(source: Source, signal: Signal, recording: Any) -> str | None:
    if source.medium == "audio" and not signal.valid.all():  # a long pause is invalid too, but is no fault
        rate = cast(AudioSource, source).rate
        signal = signal._replace(valid=sounding(recording.sound(rate), rate // FRAME_RATE))
    return describe_gap(source, signal)


def _refuse_photograph(recording: Recording | ArrayRecording) -> None:
    if recording.is_photograph:
        advice = "speech needs sound or video, and `avsr inspect` shows what is seen in it"
        raise InputError(f"{recording.clip.path}: is a photograph; {advice}")
