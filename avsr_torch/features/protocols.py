"""What a source and a feature must have. All are `nn.Module`s, and none needs to inherit from these.

A module keeps each constructor argument as an attribute of the same name, which is how it is saved.
"""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from avsr_torch.features.signal import Signal

MEDIA = ("audio", "video", "array")


class Source(Protocol):
    """Extracts one stream's features from a recording, at any frame rate. Training does not change it."""

    @property
    def medium(self) -> str:
        """What it reads: the recording's "audio", its "video", or for "array" anything else that its `clip` names."""

    @property
    def dims(self) -> Mapping[str, int]:
        """The name and width of each group of features, in the order of their columns."""

    @property
    def lack(self) -> str:
        """What a warning says of its invalid frames, such as "no face"."""

    def prepare(self) -> None:
        """Fetch any pretrained weights. This is called before training, and not when a saved model is loaded."""

    def __call__(self, recording: Any, /) -> Signal:
        """The features, timed from the clip's start."""


@runtime_checkable
class AudioSource(Source, Protocol):
    """A source whose medium is "audio". It reads only `recording.sound(rate)`, so it can follow a live stream too."""

    @property
    def rate(self) -> int:
        """The sample rate that it reads: a multiple of 100."""


class AudioFeature(Protocol):
    """One of the `measures` of a `SoundSource`."""

    @property
    def rate(self) -> int:
        """The sample rate that it reads: a multiple of 100."""

    @property
    def dim(self) -> int:
        """The number of features of a frame."""

    def __call__(self, sound: Tensor, /) -> Tensor:
        """Mono sound `[N]` to evenly spaced frames `[T, dim]`, at any frame rate."""


class LipFeature(Protocol):
    """One of the `measures` of a `LipSource`."""

    @property
    def dim(self) -> int:
        """The number of features of a frame."""

    def __call__(self, *regions: Any, **unused: Any) -> Tensor:
        """A `Mouth` of T pictures, followed by its `Lips` if the feature `needs_contours`, to `[T, dim]`."""


@runtime_checkable
class UsesColour(Protocol):
    """A lip feature that says whether it needs colour. One that does not say is given colour."""

    needs_colour: bool


@runtime_checkable
class UsesContours(Protocol):
    """A lip feature that says whether it needs the lips' contours. One that does not say is given none."""

    needs_contours: bool


@runtime_checkable
class PictureFeature(Protocol):
    """A lip feature that is a flattened picture, which a network may read in two dimensions."""

    height: int
    width: int


@runtime_checkable
class PictureSource(Protocol):
    """A source whose frames may be flattened pictures."""

    picture: tuple[int, int] | None  # their height and width, if they are
