"""Video after real MPEG-4 (Part 2) encoding and decoding at a given bitrate."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, VideoReformatter
from torch import Tensor, nn

from avsr_torch.augment.settings import checked
from avsr_torch.data.frames import Frames, Orientation, Planes, regroup, rgb_picture

_KEY_PERIOD = 12  # frames, as is FFmpeg's default. A short clip then pays for key frames at the rate of a long one
_SEGMENT = 4 * _KEY_PERIOD  # frames that are fitted to the bitrate together
_COARSEST = 31  # quantiser
_LAMBDA = 118  # FFmpeg's Lagrange multiplier for each step of the quantiser
_SMALLEST = 16  # pixels: one macroblock
_TOLERANCE = 0.05
_ATTEMPTS = 6
_RATE = 25  # frames a second that the encoder is told, and that a lone picture is taken to have


class _Encoded(NamedTuple):
    header: bytes
    packets: list[av.Packet]

    @property
    def kilobits(self) -> float:
        return sum(packet.size for packet in self.packets) * 8 / 1000


class Mpeg4(nn.Module):
    """Encodes at `kbps` kilobits a second, and decodes. Pictures keep their times and their size.

    The encoder's own rate control needs many seconds to settle, so each few seconds are encoded until they fit.
    Where the coarsest quantiser still takes too many bits, a smaller picture is encoded, and enlarged afterwards.
    """

    stream = "video"

    def __init__(self, kbps: float) -> None:
        super().__init__()
        self.kbps = checked("kbps", kbps, 1, 100_000)

    def forward(self, pieces: Iterable[Frames], generator: torch.Generator) -> Iterator[Frames]:
        converter = VideoReformatter()
        for segment, encoded in self._fitted(pieces):
            decoder: Any = av.CodecContext.create("mpeg4", "r")
            decoder.extradata, decoder.thread_count = encoded.header, 1
            decoded = (frame for packet in [*encoded.packets, None] for frame in decoder.decode(packet))
            pairs = zip(segment.timed(), decoded, strict=True)
            yield from regroup(((time, _like(old, new, converter)) for (time, old), new in pairs), 2 * _KEY_PERIOD)

    def bitrate(self, pieces: Iterable[Frames]) -> float:
        """The kilobits a second that this video really takes, without a container. NaN if it has no pictures."""
        sizes = [(encoded.kilobits, _duration(segment)) for segment, encoded in self._fitted(pieces)]
        return sum(kilobits for kilobits, _ in sizes) / sum(seconds for _, seconds in sizes) if sizes else math.nan

    def _fitted(self, pieces: Iterable[Frames]) -> Iterator[tuple[Frames, _Encoded]]:
        converter = VideoReformatter()
        for segment in _segments(pieces):
            frames = [_yuv(picture, converter) for _, picture in segment.timed()]
            yield segment, _fit(frames, self.kbps * _duration(segment))


def _segments(pieces: Iterable[Frames]) -> Iterator[Frames]:
    """A short remainder joins the segment before it, as it could not pay for a key frame of its own."""
    held: list[tuple[float, Tensor | Planes]] = []
    for piece in pieces:
        held.extend(piece.timed())
        while len(held) >= 2 * _SEGMENT:
            yield Frames.gather(held[:_SEGMENT])
            del held[:_SEGMENT]
    if held:
        yield Frames.gather(held)


def _duration(frames: Frames) -> float:
    return len(frames) * float(frames.times.diff().mean()) if len(frames) > 1 else 1 / _RATE


def _fit(frames: list[av.VideoFrame], kilobits: float) -> _Encoded:
    """The attempt that comes nearest to `kilobits`, in a secant search on log size against log coarseness."""
    width, height = frames[0].width, frames[0].height
    limit = math.log(_COARSEST * max(max(width, height) / _SMALLEST, 1) ** 2)
    # A talking head takes about 0.4 bits a pixel at quantiser 1, and size falls about as the coarseness rises.
    guess = math.log(0.4e-3 * width * height * len(frames) / kilobits)
    guess += max(guess - math.log(_COARSEST / 2), 0) / 2  # but more slowly where headers take much of it
    excess: dict[float, float] = {}
    attempts: dict[float, _Encoded] = {}
    while len(attempts) < _ATTEMPTS and (guess := min(max(guess, 0.0), limit)) not in attempts:
        attempts[guess] = _encode(frames, math.exp(guess))
        excess[guess] = math.log(attempts[guess].kilobits / kilobits)
        if abs(excess[guess]) <= math.log1p(_TOLERANCE):
            break
        fine = max((tried for tried in excess if excess[tried] > 0), default=None)
        coarse = min((tried for tried in excess if excess[tried] < 0), default=None)
        if fine is None or coarse is None:
            guess += excess[guess] * 1.25 * len(attempts)  # ever longer steps, until the answer lies between two
        else:
            guess = fine + (coarse - fine) * excess[fine] / (excess[fine] - excess[coarse])
    return attempts[min(excess, key=lambda tried: abs(excess[tried]))]


def _encode(frames: list[av.VideoFrame], coarseness: float) -> _Encoded:
    """`coarseness` is the mean quantiser. Past the coarsest, the picture's area shrinks in proportion instead."""
    quantiser = min(coarseness, _COARSEST)
    scale = math.sqrt(quantiser / coarseness)
    width, height = (2 * max(round(side * scale / 2), 1) for side in (frames[0].width, frames[0].height))
    encoder: Any = av.CodecContext.create("mpeg4", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = width, height, "yuv420p", Fraction(1, _RATE)
    encoder.gop_size, encoder.max_b_frames, encoder.thread_count = _KEY_PERIOD, 0, 1
    multiplier = str(round(_LAMBDA * quantiser))
    encoder.options = {"flags": "+global_header+bitexact", "lmin": multiplier, "lmax": multiplier}
    encoder.qmin = 1
    encoder.open()  # builds tables only for quantisers from `qmin` up
    converter, packets = VideoReformatter(), []
    for index, frame in enumerate(frames):
        # Quantisers are whole numbers. Steps of the golden ratio mix two of them evenly, among key frames too.
        encoder.qmin = encoder.qmax = int(quantiser + (0.5 + index * 0.618034) % 1)
        frame = converter.reformat(frame, width, height, interpolation="AREA", threads=1)
        frame.pts = index
        packets += encoder.encode(frame)
    return _Encoded(encoder.extradata, packets + encoder.encode(None))


def _yuv(picture: Tensor | Planes, converter: VideoReformatter) -> av.VideoFrame:
    """An upright frame with none of a decoder's tags, which would dictate the encoder's key frames."""
    if isinstance(picture, Planes):
        planes = np.concatenate([plane.ravel() for plane in picture.yuv])
        return av.VideoFrame.from_ndarray(planes.reshape(-1, picture.shape[2]), "yuv420p")
    rgb = av.VideoFrame.from_ndarray(picture.cpu().permute(1, 2, 0).contiguous().numpy(), "rgb24")
    return converter.reformat(rgb, format="yuv420p", dst_color_range=ColorRange.MPEG, threads=1)


def _like(original: Tensor | Planes, decoded: av.VideoFrame, converter: VideoReformatter) -> Tensor | Planes:
    """`decoded` at the size of `original`, and with its meaning of colours."""
    _, height, width = original.shape
    frame = converter.reformat(decoded, width, height, threads=1)
    if not isinstance(original, Planes):
        return rgb_picture(frame, Orientation(), VideoReformatter()).to(original.device)
    frame.colorspace = original.frame.colorspace
    frame.color_range = ColorRange.JPEG if original.frame.format.name == "yuvj420p" else original.frame.color_range
    return Planes(frame, Orientation())
