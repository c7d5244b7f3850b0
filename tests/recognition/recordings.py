"""One clip, saved again in the ways that cameras, phones and editors save."""

from fractions import Fraction

import av
import numpy as np
import torch
import torch.nn.functional as F

from avsr_torch.data.media import Frames, Recording, write_media


class Take:
    """`path` holds 25 pictures a second, and sound."""

    def __init__(self, path):
        self.recording = Recording(path)
        self.pixels = torch.cat([piece.pixels for piece in self.recording.frames()])
        self.seconds = len(self.pixels) / 25

    def convert(self, path):
        frames = Frames(self.pixels, torch.arange(len(self.pixels)) / 25)
        video = path.suffix in (".mp4", ".mov", ".mkv", ".webm", ".avi", ".mpg")
        write_media(path, [frames] if video else None, 25, self.recording.sound(44100), 44100)
        return path

    def film(self, path, times=None, turns=0, pixels=None, size=None, start=0.0, sound_from=0.0):
        """Pictures at `times`, stored on their side if `turns` is odd, on a clock that begins at `start` seconds."""
        times = np.arange(0, self.seconds, 0.04) if times is None else times
        pixels = self.pixels if pixels is None else pixels
        with av.open(str(path), "w") as media:
            height, width = (size or pixels.shape[2:])[:: -1 if turns % 2 else 1]
            options = {"crf": "18", "preset": "ultrafast", "threads": "1"}
            video = media.add_stream("libx264", 30, options, width=width, height=height, time_base=Fraction(1, 30000))
            video.set_display_rotation(90 * turns)
            audio = media.add_stream("aac", 48000, {"aac_coder": "twoloop"}, layout="stereo")
            for time in times:
                picture = pixels[min(round(time * 25), len(pixels) - 1)]
                picture = F.interpolate(picture[None], size, mode="bilinear")[0] if size else picture
                frame = av.VideoFrame.from_ndarray(picture.rot90(-turns, (1, 2)).permute(1, 2, 0).contiguous().numpy())
                frame.pts, frame.time_base = round((start + time) * 30000), Fraction(1, 30000)
                media.mux(video.encode(frame))
            media.mux(video.encode(None))
            self._add_sound(media, audio, (1, 1), start, sound_from)
        return path

    def sound(self, path, rate=48000, codec="pcm_s16le", gains=(1,), cover=False):
        """`gains` has one number for each channel."""
        with av.open(str(path), "w") as media:
            audio = media.add_stream(codec, rate, layout={1: "mono", 2: "stereo", 6: "5.1"}[len(gains)])
            if cover:
                height, width = self.pixels.shape[2:]
                art = media.add_stream("png", width=width, height=height, pix_fmt="rgb24")
                art.disposition = av.stream.Disposition.attached_pic
                face = av.VideoFrame.from_ndarray(self.pixels[20].permute(1, 2, 0).contiguous().numpy())
                media.mux(art.encode(face) + art.encode(None))
            self._add_sound(media, audio, gains)
        return path

    def _add_sound(self, media, stream, gains, start=0.0, skipped=0.0):
        rate, layout = stream.codec_context.sample_rate, stream.codec_context.layout.name
        samples = self.recording.sound(rate)[round(skipped * rate) :, None] * torch.tensor(gains)
        frame = av.AudioFrame.from_ndarray(samples.view(1, -1).numpy(), format="flt", layout=layout)
        frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
        frame.pts = round((start + skipped) * rate)
        media.mux(stream.encode(frame) + stream.encode(None))


def _uneven(take):
    times = np.random.default_rng(0).choice([1 / 60, 1 / 30, 1 / 20], 1000).cumsum()
    return np.append(0, times[times < take.seconds])


VIDEOS = {
    **dict.fromkeys(["a.mp4", "a.mov", "a.mkv", "a.webm", "a.avi", "a.mpg"], Take.convert),
    "portrait.mov": lambda take, path: take.film(path, turns=3),
    "upside down.mp4": lambda take, path: take.film(path, turns=2),
    "29.97 fps.mp4": lambda take, path: take.film(path, np.arange(0, take.seconds, 1001 / 30000)),
    "60 fps.mp4": lambda take, path: take.film(path, np.arange(0, take.seconds, 1 / 60)),
    "variable rate.mp4": lambda take, path: take.film(path, _uneven(take)),
    "late sound.mkv": lambda take, path: take.film(path, start=10, sound_from=0.1),
    "late pictures.mp4": lambda take, path: take.film(path, np.arange(0.08, take.seconds, 0.04)),
    "three times the size.mp4": lambda take, path: take.film(path, size=[3 * side for side in take.pixels.shape[2:]]),
}
SOUNDS = {
    **dict.fromkeys(["a.wav", "a.flac", "a.mp3", "a.m4a", "a.ogg"], Take.convert),
    "8 kHz.wav": lambda take, path: take.sound(path, 8000),
    "96 kHz 24 bit stereo.wav": lambda take, path: take.sound(path, 96000, "pcm_s24le", (1, 0.5)),
    "float 5.1 centre.wav": lambda take, path: take.sound(path, 48000, "pcm_f32le", (0, 0, 1, 0, 0, 0)),
    "right only.wav": lambda take, path: take.sound(path, 44100, gains=(0, 1)),
    "opposite phase.wav": lambda take, path: take.sound(path, gains=(1, -1)),
    "20 dB quieter.flac": lambda take, path: take.sound(path, 22050, "flac", (0.1,)),
    "cover art.mp3": lambda take, path: take.sound(path, 44100, "libmp3lame", cover=True),
}
