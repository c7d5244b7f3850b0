"""Several of the synthetic clips as one recording."""

from typing import NamedTuple

import torch
from torch import Tensor

from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Frames, Recording, write_media

RATE, FPS = 16000, 25
STEP = RATE // FPS


class Talk(NamedTuple):
    texts: list[str]
    starts: list[float]  # of each clip
    sound: Tensor
    pixels: Tensor

    def write(self, path, video=True, times=1):
        frames = [Frames(self.pixels, torch.arange(len(self.pixels)) / FPS)] * times if video else None
        write_media(path, frames, FPS, self.sound.repeat(times), RATE)
        return path


def talk(manifest, count, rest=20):
    """After each clip, its last picture and its last room tone are held for `rest` pictures."""
    rows, starts, sounds, videos = read_manifest(manifest)[:count], [], [], []
    for row in rows:
        recording = Recording(row.clip)
        pixels = torch.cat([piece.pixels for piece in recording.frames()])
        sound = recording.sound(RATE)[: len(pixels) * STEP]
        tone = torch.cat([sound[-STEP:].flip(0), sound[-STEP:]]).repeat(rest)
        starts.append(sum(map(len, videos)) / FPS)
        videos.append(torch.cat([pixels, pixels[-1:].expand(rest, -1, -1, -1)]))
        sounds.append(torch.cat([sound, tone])[: len(videos[-1]) * STEP])
    return Talk([row.text for row in rows], starts, torch.cat(sounds), torch.cat(videos))
