import io
import os
import threading

import av
import pytest
import torch
from torch.testing import assert_close

from avsr_torch.data.media import Clip, Frames, Recording, write_media
from avsr_torch.data.media.live import LiveRecording
from avsr_torch.errors import InputError
from tests.data.media.test_media import RATE, beep, decoded, mux, quadrants, ramp

CODECS = {
    "matroska": ("libx264", "flac"),
    "nut": ("rawvideo", "pcm_s16le"),
    "mpegts": ("libx264", "aac"),
    "wav": (None, "pcm_s16le"),
}


class Pipe(io.BytesIO):
    """Hands out what a camera has written, a write at a time."""

    def __init__(self, writes):
        super().__init__()
        self.writes, self.waiting, self.now = iter(writes), b"", 0.0

    def read1(self, size):
        if not self.waiting:
            self.now, self.waiting = next(self.writes, (self.now, b""))
        data, self.waiting = self.waiting[:size], self.waiting[size:]
        return data


def filmed(form, seconds=4):
    """Each write to a pipe, with the time of the recording at which it was made."""
    writes, sound = [], beep(1.0, seconds, 48000) + 0.01 * torch.randn(48000 * seconds)

    class Sink:
        def write(self, data):
            writes.append((index / 25, bytes(data)))

    video_codec, audio_codec = CODECS[form]
    options = {"flush_packets": "1", "cluster_time_limit": "40", "max_delay": "0"}
    with av.open(Sink(), "w", form, container_options=options) as media:
        tuning = {"tune": "zerolatency"} if video_codec == "libx264" else {}
        video = video_codec and media.add_stream(video_codec, 25, tuning, width=64, height=48)
        audio = media.add_stream(audio_codec, 48000, layout="stereo")
        for index, picture in enumerate(ramp(25 * seconds).pixels):
            frame = av.AudioFrame.from_ndarray(sound[None, 1920 * index :][:, :1920].numpy(), "flt", "mono")
            frame.sample_rate, frame.pts = 48000, 1920 * index
            media.mux(audio.encode(frame))
            if video:
                media.mux(video.encode(av.VideoFrame.from_ndarray(picture.permute(1, 2, 0).contiguous().numpy())))
        media.mux(audio.encode(None) + (video.encode(None) if video else []))
    return writes


def check_same(pieces, recording):
    sound = [piece for piece in pieces if not isinstance(piece, Frames)]
    assert torch.equal(torch.cat(sound), recording.sound(RATE))
    frames = [piece for piece in pieces if isinstance(piece, Frames)]
    assert bool(frames) == recording.has_video
    if frames:
        pixels, times = decoded(recording)
        assert torch.equal(torch.cat([piece.pixels for piece in frames]), pixels)
        assert_close(torch.cat([piece.times for piece in frames]), times)


@pytest.mark.parametrize("form", CODECS)
def test_a_pipe_gives_what_its_file_gives_and_soon(tmp_path, form):
    writes = filmed(form)
    (tmp_path / "saved").write_bytes(b"".join(data for _, data in writes))
    pipe, pieces, samples, delays = Pipe(writes), [], 0, []
    with LiveRecording(pipe) as live:
        assert pipe.now < 1
        for piece in live.pieces(RATE):
            pieces.append(piece)
            samples += 0 if isinstance(piece, Frames) else len(piece)
            time = float(piece.times[0]) if isinstance(piece, Frames) else samples / RATE
            delays += [pipe.now - time] * (time > 1)
    check_same(pieces, Recording(tmp_path / "saved"))
    assert max(delays) < 0.3
    assert samples == pytest.approx(4 * RATE, abs=1000)
    assert live.warnings == []


def test_a_real_pipe_is_read_before_it_closes():
    reader, writer = os.pipe()
    heard = threading.Event()

    def record():
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(b"".join(data for _, data in filmed("nut", 2)))
            pipe.flush()
            heard.wait(60)

    thread = threading.Thread(target=record)
    thread.start()
    with os.fdopen(reader, "rb") as pipe, LiveRecording(pipe) as live:
        for piece in live.pieces(None):
            if 1.9 < piece.times[0] < 1.93:
                assert thread.is_alive()
                heard.set()
    thread.join()
    assert heard.is_set()


def test_a_file_comes_in_bounded_pieces_in_the_order_of_time(tmp_path):
    sounds = [(0.2, beep(0.1, 0.5)), (5.0, beep(0.25, 0.5))]
    path = mux(tmp_path / "a.mkv", [(stamp, quadrants()) for stamp in range(0, 6000, 40)], sounds)
    recording = Recording(Clip(path, 0.3, 5.4))
    pieces, samples = list(recording.pieces(RATE)), 0
    check_same(pieces, recording)
    for piece in pieces:
        if isinstance(piece, Frames):
            assert abs(piece.times[0] - samples / RATE) <= 1.1
        else:
            samples += len(piece)
            assert len(piece) <= RATE
    assert samples == round(5.1 * RATE)


@pytest.mark.parametrize("content", [b"", b"words\n" * 500, b"ffconcat version 1.0\nfile other.wav\n"])
def test_a_stream_that_is_no_media_is_named(tmp_path, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    write_media("other.wav", sound=beep(0.5, 1.0))
    with pytest.raises(InputError, match=r"standard input: .* can be read"):
        LiveRecording(io.BytesIO(content))


def test_an_mp4_in_a_pipe_gets_advice(tmp_path):
    write_media(tmp_path / "a.mp4", None, 25, 0.1 * torch.randn(20 * RATE))
    with (
        pytest.raises(InputError, match="use Matroska"),
        LiveRecording(io.BytesIO((tmp_path / "a.mp4").read_bytes())) as live,
    ):
        list(live.pieces(RATE))
