import math
import os
import re
import struct
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from avsr_torch.data.media import Clip, Frames, Recording, write_media
from avsr_torch.data.media.tensors import TensorRecording
from avsr_torch.errors import InputError

RATE = 16000
VIDEO = ["mp4", "mov", "mkv", "webm", "avi", "mpg"]
AUDIO = ["wav", "flac", "ogg", "mp3", "m4a"]
# Four coloured squares in 128 x 128 pixels, saved by pillow-heif with `tile_size=64`, `thumbnails=[32]`, or both.
PHOTOGRAPHS = Path(__file__).parent / "photographs"


def ramp(count):
    """Frame n is flat grey at level 20 + n."""
    pixels = (20 + torch.arange(count, dtype=torch.uint8)).view(-1, 1, 1, 1).expand(-1, 3, 48, 64)
    return Frames(pixels, torch.arange(count) / 25)


def beep(at, seconds, rate=RATE):
    time = torch.arange(round(seconds * rate), dtype=torch.float64) / rate
    return (0.5 * torch.exp(-(((time - at) / 0.01) ** 2)) * torch.sin(2 * math.pi * 800 * time)).float()


def beep_time(sound):
    return float((sound.square() * torch.arange(len(sound))).sum() / sound.square().sum() / RATE)


def decoded(recording):
    pieces = list(recording.frames())
    return torch.cat([piece.pixels for piece in pieces]), torch.cat([piece.times for piece in pieces])


def quadrants():
    picture = np.zeros((48, 64, 3), np.uint8)
    picture[:24, :32, 0] = picture[:24, 32:, 1] = picture[24:, :32, 2] = 200
    return picture


def mux(path, pictures=(), sounds=(), *, codec="libx264", pix_fmt="yuv420p", configure=lambda stream: None):
    """Write (milliseconds, picture) and (seconds, samples) pairs with exactly those timestamps."""
    with av.open(str(path), "w") as media:
        if pictures:
            video = media.add_stream(codec, 25, width=64, height=48, pix_fmt=pix_fmt, time_base=Fraction(1, 1000))
            configure(video)
        audio = media.add_stream("pcm_f32le", RATE, layout="mono") if sounds else None
        for stamp, picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 1000)
            media.mux(video.encode(frame))
        if pictures:
            media.mux(video.encode(None))
        for time, samples in sounds:
            frame = av.AudioFrame.from_ndarray(samples[None].numpy(), format="flt", layout="mono")
            frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(time * RATE)
            media.mux(audio.encode(frame))
    return path


@pytest.mark.parametrize("suffix", VIDEO)
@pytest.mark.parametrize("start", [None, 0.5, 3.5])
def test_sound_and_pictures_share_one_clock(tmp_path, suffix, start):
    path = tmp_path / f"a clip.{suffix}"
    frames = ramp(125)
    pixels = frames.pixels.clone()
    pixels[100] = 255
    write_media(path, [Frames(pixels, frames.times)], 25, beep(4.0, 5.0), RATE)
    recording = Recording(Clip(path, start, start and 4.5))
    pixels, times = decoded(recording)
    flash = times[pixels[:, 0, 0, 0].argmax()].item()
    assert beep_time(recording.sound(RATE)) == pytest.approx(flash, abs=0.002)
    assert flash == pytest.approx(4.0 - (start or 0), abs=0.035)
    assert len(times) == (125 if start is None else round((4.5 - start) * 25))
    assert recording.duration == pytest.approx(5.0 if start is None else 4.5 - start, abs=0.1)
    assert recording.warnings == []


@pytest.mark.parametrize("suffix", AUDIO)
@pytest.mark.parametrize("start", [0.0, 3.5])
def test_sound_files_keep_their_timing_and_level(tmp_path, suffix, start):
    path = tmp_path / f"sound.{suffix}"
    write_media(path, None, 25, beep(4.0, 5.0), RATE)
    # An MP3 begins 1105 samples late. The header that PyAV 19 writes tells readers of only 576 of them.
    with av.open(str(path)) as media:
        untold = 1105 / RATE - media.start_time / av.time_base if suffix == "mp3" else 0
    recording = Recording(Clip(path, start, 4.5))
    sound = recording.sound(RATE)
    assert (recording.has_audio, recording.has_video, recording.sample_rate in (RATE, 48000)) == (True, False, True)
    assert (sound.dtype, len(sound)) == (torch.float32, (4.5 - start) * RATE)
    assert beep_time(sound) == pytest.approx(4.0 - start + untold, abs=0.002)
    assert sound.norm().item() == pytest.approx(beep(4.0, 5.0).norm().item(), rel=0.15)
    assert recording.warnings == []


@pytest.mark.parametrize(
    ("rate", "layout", "codec"),
    [
        (8000, "mono", "pcm_s16le"),
        (44100, "stereo", "pcm_s24le"),
        (48000, "5.1", "pcm_f32le"),
        (96000, "7.1", "pcm_s32le"),
    ],
)
def test_any_rate_layout_and_sample_format_give_the_same_sound(tmp_path, rate, layout, codec):
    with av.open(str(tmp_path / "sound.wav"), "w") as media:
        stream = media.add_stream(codec, rate, layout=layout)
        samples = beep(0.5, 1.0, rate).repeat_interleave(stream.codec_context.channels)
        frame = av.AudioFrame.from_ndarray(samples[None].numpy(), format="flt", layout=layout)
        frame.sample_rate = rate
        media.mux(stream.encode(frame) + stream.encode(None))
    recording = Recording(tmp_path / "sound.wav")
    assert recording.sample_rate == rate
    torch.testing.assert_close(recording.sound(RATE), beep(0.5, 1.0), atol=2e-3, rtol=0)
    assert recording.warnings == []


def test_variable_frame_rate_late_sound_and_gaps_follow_their_timestamps(tmp_path):
    stamps = [10_000, 10_017, 10_050, 10_300, 10_333, 11_500]
    sounds = [(10.2, torch.full((1600,), 0.1)), (11.0, beep(0.25, 0.5))]
    recording = Recording(mux(tmp_path / "a.mkv", [(stamp, quadrants()) for stamp in stamps], sounds))
    assert decoded(recording)[1].tolist() == pytest.approx([stamp / 1000 - 10 for stamp in stamps])
    expected = torch.cat([torch.zeros(3200), sounds[0][1], torch.zeros(11200), sounds[1][1]])
    torch.testing.assert_close(recording.sound(RATE), expected)
    assert recording.duration == pytest.approx(1.5, abs=0.05)
    assert recording.warnings == []


@pytest.mark.parametrize("fps", [30000 / 1001, 60])
def test_times_follow_the_frame_rate(tmp_path, fps):
    write_media(tmp_path / "a.mp4", [ramp(40)], fps)
    assert decoded(Recording(tmp_path / "a.mp4"))[1].tolist() == pytest.approx([n / fps for n in range(40)])


def test_files_joined_end_to_end_play_one_after_the_other(tmp_path):
    write_media(tmp_path / "a.mpg", [ramp(50)], 25, beep(1.0, 2.0))
    (tmp_path / "twice.mpg").write_bytes(2 * (tmp_path / "a.mpg").read_bytes())
    recording = Recording(tmp_path / "twice.mpg")
    times, sound = decoded(recording)[1], recording.sound(RATE)
    assert times.diff().tolist() == pytest.approx([0.04] * 99, abs=0.041)
    assert beep_time(sound[2 * RATE :]) == pytest.approx(beep_time(sound[: 2 * RATE]), abs=0.1)


def test_a_live_recording_with_no_duration_in_its_header_is_measured(tmp_path):
    write_media(tmp_path / "a.webm", [ramp(50)])
    with (
        av.open(str(tmp_path / "a.webm")) as source,
        av.open(str(tmp_path / "live.webm"), "w", options={"live": "1"}) as live,
    ):
        stream = live.add_stream_from_template(source.streams[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                live.mux(packet)
    recording = Recording(Clip(tmp_path / "live.webm", 1.0))
    assert recording.duration == pytest.approx(1.0, abs=0.05)
    assert (len(decoded(recording)[1]), recording.warnings) == (25, [])


def test_avi_with_b_frames_keeps_every_frame_in_order(tmp_path):
    with av.open(str(tmp_path / "a.avi"), "w") as media:
        stream = media.add_stream("libx264", 25, {"x264-params": "b-adapt=0:scenecut=0"}, width=64, height=48)
        for picture in ramp(30).pixels:
            media.mux(stream.encode(av.VideoFrame.from_ndarray(picture.permute(1, 2, 0).contiguous().numpy())))
        media.mux(stream.encode(None))
    assert decoded(Recording(tmp_path / "a.avi"))[1].tolist() == pytest.approx([n / 25 for n in range(30)])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_rotation_tag_is_applied_once(tmp_path, degrees):
    path = mux(tmp_path / "a.mp4", [(0, quadrants())], configure=lambda stream: stream.set_display_rotation(degrees))
    upright = torch.from_numpy(np.rot90(quadrants(), degrees // 90).copy()).permute(2, 0, 1)
    (piece,) = Recording(path).frames()
    assert piece.size == upright.shape[1:]
    assert (piece.pixels[0].float() - upright).abs().mean() < 6


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_one_frame_shown_as_its_exif_says(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"100%d.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(quadrants()[: 47 + orientation % 2]).save(path, exif=exif)
    with Image.open(path) as stored:
        upright = torch.from_numpy(np.array(ImageOps.exif_transpose(stored))).permute(2, 0, 1)
    recording = Recording(path)
    pixels, times = decoded(recording)
    assert times.tolist() == [0.0]
    assert (pixels[0].float() - upright).abs().mean() < 6
    assert (recording.has_audio, recording.warnings) == (False, [])


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    assert next(Recording(mux(tmp_path / "a.mp4", [(0, quadrants())], configure=widen)).frames()).size == (48, 96)


@pytest.mark.parametrize("pix_fmt", ["gray", "yuv420p10le", "yuv422p", "bgr0"])
def test_other_pixel_formats_give_the_same_grey(tmp_path, pix_fmt):
    path = mux(tmp_path / "a.mkv", [(0, np.full((48, 64, 3), 60, np.uint8))], codec="ffv1", pix_fmt=pix_fmt)
    assert (decoded(Recording(path))[0].float() - 60).abs().max() <= 2


def test_cover_art_is_not_video(tmp_path):
    with av.open(str(tmp_path / "song.mp3"), "w") as media:
        audio = media.add_stream("libmp3lame", RATE, layout="mono")
        cover = media.add_stream("png", width=64, height=48, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        media.mux(cover.encode(av.VideoFrame.from_ndarray(quadrants())) + cover.encode(None))
        frame = av.AudioFrame.from_ndarray(beep(0.5, 1.0)[None].numpy(), format="flt", layout="mono")
        frame.sample_rate = RATE
        media.mux(audio.encode(frame) + audio.encode(None))
    with av.open(str(tmp_path / "song.mp3")) as media:
        assert len(media.streams.video) == 1
    recording = Recording(tmp_path / "song.mp3")
    assert (recording.has_audio, recording.has_video) == (True, False)
    with pytest.raises(InputError, match=r"song\.mp3: has no video"):
        recording.frames()


def test_a_separate_sound_file_is_cut_like_the_video(tmp_path):
    write_media(tmp_path / "a.mkv", [ramp(50)], 25, beep(0.2, 2.0))
    write_media(tmp_path / "a.wav", sound=beep(1.5, 2.0))
    recording = Recording(Clip(tmp_path / "a.mkv", 1.0, audio=tmp_path / "a.wav"))
    assert beep_time(recording.sound(RATE)) == pytest.approx(0.5, abs=1e-3)
    assert len(decoded(recording)[1]) == 25


@pytest.mark.parametrize("suffix", [*VIDEO, *AUDIO, "jpg", "png"])
@pytest.mark.parametrize(("content", "cause"), [("", "is empty"), ("some words\n" * 200, "be (read|decoded)")])
def test_a_file_that_is_no_media_is_named(tmp_path, suffix, content, cause):
    path = tmp_path / f"bad.{suffix}"
    path.write_text(content)
    with pytest.raises(InputError, match=f"{re.escape(str(path))}: .*{cause}"):
        Recording(path)


def test_missing_files_folders_and_pipes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.mp4: no such file"):
        Recording(tmp_path / "gone.mp4")
    with pytest.raises(InputError, match="not a file"):
        Recording(tmp_path)
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(InputError, match="not a file"):
        Recording(tmp_path / "pipe.wav")


@pytest.mark.parametrize(("start", "end"), [(-1, 1), (0.6, 0.5), (3, 4), (math.nan, None)])
def test_a_clip_outside_its_file_is_refused(tmp_path, start, end):
    write_media(tmp_path / "a.wav", sound=beep(0.5, 1.0))
    with pytest.raises(InputError, match=r"a\.wav: .*clip"):
        Recording(Clip(tmp_path / "a.wav", start, end))


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mp4"])
def test_a_playlist_does_not_open_the_files_it_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_media("other.mp3", sound=beep(0.5, 1.0))
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n#EXT-X-ENDLIST\n"
    (tmp_path / name).write_text(hls if name.endswith("m3u8") else "ffconcat version 1.0\nfile other.mp3\n")
    with av.open(name) as media:
        assert media.streams.audio
    with pytest.raises(InputError, match=name):
        Recording(name)


def test_a_url_is_only_a_file_name(tmp_path):
    write_media(tmp_path / "a.wav", sound=beep(0.5, 1.0))
    with pytest.raises(InputError, match="no such file"):
        Recording(f"file:{tmp_path}/a.wav")


@pytest.mark.parametrize("suffix", ["mkv", "webm", "avi", "wav", "flac", "mp3"])
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, suffix):
    path = tmp_path / f"cut.{suffix}"
    noise = 0.1 * torch.randn(4 * RATE, generator=torch.Generator().manual_seed(0))
    write_media(path, [ramp(100)] if suffix in VIDEO else None, 25, noise, RATE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    recording = Recording(path)
    assert RATE < len(recording.sound(RATE)) < 3 * RATE
    (warning,) = recording.warnings
    assert str(path) in warning
    assert "truncated" in warning


def piped(path, form, codec):
    """Silence and then a tone, written as to a pipe, in which the header can't be put right afterwards."""
    samples = (3000 * np.sin(np.arange(4 * RATE + 1) / 5)).astype(np.int16)[None]
    samples[:, : 2 * RATE] = 0
    frame = av.AudioFrame.from_ndarray(samples, format="s16", layout="mono")
    frame.sample_rate = RATE
    with path.open("wb") as file, av.open(SimpleNamespace(write=file.write), "w", format=form) as media:
        stream = media.add_stream(codec, RATE, {"abr": "1"}, layout="mono", bit_rate=64000)  # for MP3, a varying rate
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("riff_size", "data_size"),
    [(2**32 - 1, 2**32 - 1), (0x7FFFF024, 0x7FFFF000), (0x80000024, 0x80000000), (36, 0)],
    ids=["FFmpeg", "SoX", "arecord", "empty"],
)
def test_a_wav_written_to_a_pipe_is_whole(tmp_path, riff_size, data_size):
    data = bytearray(piped(path := tmp_path / "a.wav", "wav", "pcm_s16le").read_bytes())
    struct.pack_into("<I", data, 4, riff_size)
    struct.pack_into("<I", data, data.index(b"data") + 4, data_size)
    path.write_bytes(data)
    recording = Recording(path)
    assert (len(recording.sound(RATE)), recording.warnings) == (4 * RATE + 1, [])
    assert recording.duration == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize(("form", "codec"), [("caf", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame")])
def test_other_sound_written_to_a_pipe_is_whole(tmp_path, form, codec):
    if form == "mp3" and not hasattr(av.container.InputContainer, "duration_estimation_method"):
        pytest.skip("this PyAV doesn't tell a stated duration from a guess")
    recording = Recording(piped(tmp_path / "sound", form, codec))
    assert len(recording.sound(RATE)) >= 4 * RATE
    assert recording.warnings == []
    assert recording.duration == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize("name", ["tiled.heic", "tiled_with_preview.heic"])
def test_a_tiled_photograph_is_never_read_as_a_tile_or_a_preview(name):
    with pytest.raises(InputError, match=f"{name}: the photograph is stored in tiles.*JPEG"):
        Recording(PHOTOGRAPHS / name)


def test_a_heic_in_one_piece_is_read_at_its_full_size():
    assert decoded(Recording(PHOTOGRAPHS / "whole_with_preview.heic"))[0].shape == (1, 3, 128, 128)


def test_tags_that_are_not_utf_8_do_not_matter(tmp_path):
    with av.open(str(tmp_path / "a.wav"), "w") as media:
        media.metadata["title"] = "cafe latte"
        stream = media.add_stream("pcm_f32le", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(beep(0.5, 1.0)[None].numpy(), format="flt", layout="mono")
        frame.sample_rate = RATE
        media.mux(stream.encode(frame))
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes().replace(b"cafe latte", b"caf\xe9 latte"))
    torch.testing.assert_close(Recording(tmp_path / "a.wav").sound(RATE), beep(0.5, 1.0))


def test_a_photograph_in_the_container_of_mp4_is_a_photograph(tmp_path):
    Image.fromarray(quadrants()).save(tmp_path / "a.avif")
    assert Recording(tmp_path / "a.avif").is_photograph


def test_a_picture_past_the_limit_is_refused_before_it_is_unpacked(tmp_path):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "huge.png")
    with av.open(str(tmp_path / "huge.mov"), "w") as media:
        packet = av.Packet((tmp_path / "huge.png").read_bytes())
        packet.stream, packet.pts = media.add_stream("png", 25, width=12_000, height=12_000, pix_fmt="monob"), 0
        media.mux(packet)
    for name in ("huge.png", "huge.mov"):
        with pytest.raises(InputError, match=f"{name}: .*above the limit of 134,217,728 pixels"):
            Recording(tmp_path / name)
    with pytest.raises(InputError, match="12000 x 12000 is above the limit"):
        TensorRecording(None, None, np.broadcast_to(np.uint8(0), (1, 12_000, 12_000, 3)), 25)


def test_times_and_rates_that_would_fill_the_memory_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.mkv: .*gap in the video, above the limit"):
        decoded(Recording(mux(tmp_path / "a.mkv", [(0, quadrants()), (10**9, quadrants())])))
    with pytest.raises(InputError, match=r"b\.mkv: .*gap in the sound, above the limit"):
        Recording(mux(tmp_path / "b.mkv", sounds=[(0, beep(0, 0.1)), (10**6, beep(0, 0.1))])).sound(RATE)
    write_media(tmp_path / "a.wav", sound=torch.zeros(1000), rate=2)
    with pytest.raises(InputError, match=r"a\.wav: its sample rate of 2 Hz is outside the limits"):
        Recording(tmp_path / "a.wav").sound(RATE)


@pytest.mark.parametrize("value", [math.nan, -math.inf, 1e30])
def test_sound_that_is_not_finite_is_refused(tmp_path, value):
    path = mux(tmp_path / "a.wav", sounds=[(0, torch.full((RATE,), value))])
    with pytest.raises(InputError, match=r"a\.wav: .*not finite"):
        Recording(path).sound(RATE)


def test_writing_says_what_a_format_cannot_hold(tmp_path):
    with pytest.raises(InputError, match="can't hold video"):
        write_media(tmp_path / "a.wav", [ramp(2)])
    with pytest.raises(InputError, match="can only write"):
        write_media(tmp_path / "a.txt", [ramp(2)])
    with pytest.raises(InputError, match="can't be written"):
        write_media(tmp_path / "no folder" / "a.mp4", [ramp(2)])


def test_grid_as_published_decodes_whole(real_data):
    recording = Recording(next((real_data / "grid" / "s2").glob("*.mpg")))
    pixels, times = decoded(recording)
    assert pixels.shape == (75, 3, 288, 360)
    assert times.tolist() == pytest.approx([n / 25 for n in range(75)])
    assert len(recording.sound(RATE)) == pytest.approx(3 * RATE, abs=800)
    assert recording.warnings == []
