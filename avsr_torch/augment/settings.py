"""The range check that every corruption's settings pass."""

from avsr_torch.errors import InputError

MAX_DECIBELS = 200  # either way: far past what float32 resolves, and far from its overflow


def checked(name: str, value: float, low: float, high: float) -> float:
    if not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"a corruption's {name} must be a number from {low} to {high}, got {value!r}")
    return float(value)  # so that 10 and 10.0 share their cache entries
