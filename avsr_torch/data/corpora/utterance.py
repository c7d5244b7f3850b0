"""What a corpus reader yields, and what becomes of the clips that can't be used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError, listing

_MAX_SKIPPED_SHARE = 0.1


@dataclass(frozen=True)
class Utterance:
    """A clip and what is said in it. `origin` is where it is listed, such as "train.csv, line 12"."""

    clip: Clip
    text: str
    speaker: str | None
    origin: str

    def cite(self, message: str) -> str:
        """A message that names the clip's file, with the origin where that says more."""
        return message if self.origin in message else f"{message} ({self.origin})"


def usable(entries: Iterable[Utterance | InputError], skipped: list[str] | None) -> list[Utterance]:
    """The utterances among `entries`. The errors go to `skipped`, or are raised if it is None or no clip is left."""
    entries = list(entries)
    utterances = [each for each in entries if isinstance(each, Utterance)]
    faults = [str(each) for each in entries if isinstance(each, InputError)]
    if skipped is not None and utterances:
        skipped += faults
    elif faults:
        raise _unusable(faults, len(entries))
    return utterances


def check_share(skipped: Sequence[str], total: int) -> None:
    """A few bad clips are to be expected, and many point to a mistake."""
    if len(skipped) > _MAX_SKIPPED_SHARE * total:
        raise _unusable(skipped, total)


def _unusable(faults: Sequence[str], total: int) -> InputError:
    return InputError(listing(f"{len(faults):,} of {total:,} clips can't be used", faults))
