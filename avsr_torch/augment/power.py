"""Mixing at a signal-to-noise ratio, for waveforms and for log band powers."""

import math

import torch
from torch import Tensor

DECIBEL = math.log(10) / 10  # in nats of power


def at_snr(noise: Tensor, sound: Tensor, snr: float) -> Tensor:
    """The noise at a power of exactly `snr` dB below the sound's. Silence stays silent."""
    noise = noise.to(sound.device)
    gain = sound.double().norm() / noise.double().norm() * 10 ** (-snr / 20)
    return (noise * gain).to(sound.dtype)


def mix_log_powers(speech: Tensor, noise: Tensor, snr: float, gate: Tensor | float = 1.0) -> Tensor:
    """The log powers of the sum of two sounds. Their phases are random, so a band's powers don't simply add."""
    peak = speech.max()
    power, added = power_of(speech - peak), power_of(noise - noise.max())
    added *= power.sum() / added.sum() * math.exp(-snr * DECIBEL) * gate
    return (power + added + (power * added).sqrt() * torch.empty_like(power).uniform_(-1.5, 1.5)).log() + peak


def power_of(log_power: Tensor) -> Tensor:
    """The floor keeps products of powers from becoming subnormal in digital silence."""
    return log_power.clamp(min=-35).exp()
