"""From a recording to its transcript."""

from dataclasses import replace
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from avsr_torch.data.media import Recording
from avsr_torch.data.media.arrays import ArrayRecording
from avsr_torch.errors import InputError
from avsr_torch.features import FRAME_RATE, AudioSource, Signal, Source
from avsr_torch.features.checks import extract
from avsr_torch.recognition.confidence import of_utterance
from avsr_torch.recognition.cutting import LONGEST, Event
from avsr_torch.recognition.observations import Observations, describe_gap, lacking, sounding, streams_for
from avsr_torch.recognition.pacing import Pacer, media_of, obstacle
from avsr_torch.recognition.scoring import Scores
from avsr_torch.recognition.transcript import Transcript

if TYPE_CHECKING:
    from avsr_torch.recognition.recognizer import Recognizer

_SURE = 0.9
_PAUSE = 0.1  # seconds


def observe(
    model: "Recognizer", recording: Recording | ArrayRecording, fusion: str | None
) -> tuple[Observations, tuple[str, ...]]:
    """A whole recording's features for `fusion`, as a batch of one, and warnings of what it lacks."""
    _refuse_photograph(recording)
    path, streams = recording.clip.path, streams_for(model, fusion)
    signals = {name: extract(stream.source, recording).to(model.device) for name, stream in streams.items()}
    gaps = [f"{path}: {gap}" for name in streams if (gap := _gap(streams[name].source, signals[name], recording))]
    if not any(len(signal.valid) for signal in signals.values()):
        raise lacking(model, fusion, path)
    observations = Observations.collate([{name: streams[name](signals[name]) for name in streams}])
    return observations, (*recording.warnings, *dict.fromkeys(gaps))


def transcribe(model: "Recognizer", recording: Recording | ArrayRecording, fusion: str | None) -> Transcript:
    """See `Recognizer.transcribe`."""
    with torch.autocast(model.device.type, enabled=False):
        if isinstance(recording, Recording) and not obstacle(model, fusion):
            return _in_pieces(model, recording, fusion)
        observations, warnings = observe(model, recording, fusion)
        scores = model.scorer(observations, model.fusion(fusion).streams)
        return replace(_one_utterance(model, scores, fusion, recording.clip.path), warnings=warnings)


def _in_pieces(model: "Recognizer", recording: Recording, fusion: str | None) -> Transcript:
    """A short recording is one utterance unless several are found in it. A long one is never in memory as a whole."""
    _refuse_photograph(recording)
    path, chosen = recording.clip.path, model.fusion(fusion)
    pacer = Pacer(model, fusion, media_of(recording.has_audio, recording.has_video), live=False, name=path)
    tape = pacer.tape
    events = [event for piece in recording.pieces(tape.rate, tape.sees) for event in pacer.feed(piece)]
    events += pacer.drain()
    if not (frames := max(tape.end, pacer.now)):
        raise lacking(model, fusion, path)
    if frames > LONGEST:
        transcript = _joined(events + pacer.finish(), frames)
    else:
        scores = model.scorer(tape.observe(0, frames), chosen.streams)
        fused = chosen(scores, model.words)
        events = pacer.finish() if pacer.cutter.holds_several(fused[0]) else []
        transcript = _likelier(_one_utterance(model, scores, fusion, path, fused), _joined(_apart(events), frames))
    return replace(transcript, warnings=(*recording.warnings, *(f"{path}: {lack}" for lack in tape.close())))


def _one_utterance(
    model: "Recognizer", scores: Scores, fusion: str | None, path: object, fused: Tensor | None = None
) -> Transcript:
    chosen, seconds = model.fusion(fusion), int(scores.lengths[0]) / FRAME_RATE
    words = model.recognise(scores, chosen, fused) if chosen.informed(scores).any() else ()
    if words is None:
        raise InputError(f"{path}: no sentence of the grammar fits into its {seconds:.2f} s")
    return Transcript(words, duration=seconds)


def _likelier(whole: Transcript, cut: Transcript) -> Transcript:
    """Most short recordings hold one utterance, so a clatter beside it must not pass for a second."""
    if not whole.words:  # a command beside other speech is rejected with it
        return cut
    own, *others = (of_utterance([word.confidence for word in words]) for words in (whole.words, *cut.utterances))
    return cut if sum(confidence >= min(own, _SURE) for confidence in others) > 1 else whole


def _apart(events: list[Event]) -> list[Event]:
    """Without those that run into rejected speech: half of an unknown word can sound like a command."""
    rejected = [event for event in events if event.final and not event.words]
    return [
        event
        for event in events
        if all(max(event.start - other.end, other.start - event.end) >= _PAUSE for other in rejected)
    ]


def _joined(events: list[Event], frames: int) -> Transcript:
    said = [event.words for event in events if event.final and event.words]
    ends = tuple(accumulate(map(len, said))) if len(said) > 1 else ()
    return Transcript(tuple(chain(*said)), duration=frames / FRAME_RATE, ends=ends)


def _gap(source: Source, signal: Signal, recording: Any) -> str | None:
    if source.medium == "audio" and not signal.valid.all():  # a long pause is invalid too, but is no fault
        rate = cast(AudioSource, source).rate
        signal = signal._replace(valid=sounding(recording.sound(rate), rate // FRAME_RATE))
    return describe_gap(source, signal)


def _refuse_photograph(recording: Recording | ArrayRecording) -> None:
    if recording.is_photograph:
        advice = "speech needs sound or video, and `avsr inspect` shows what is seen in it"
        raise InputError(f"{recording.clip.path}: is a photograph; {advice}")
