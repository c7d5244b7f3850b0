"""From a job's settings and its clips to the streams that are trained."""

from collections.abc import Sequence

from omegaconf import DictConfig

from avsr_torch.data.corpora import Utterance
from avsr_torch.data.media import FeatureArray, Recording
from avsr_torch.data.media.arrays import read_array
from avsr_torch.errors import InputError, listing
from avsr_torch.features.arrays import ArraySource
from avsr_torch.features.stream import Stream
from avsr_torch.jobs.config import instantiate, listed, plain
from avsr_torch.recognition.components import check_saveable

_MEDIA = ("audio", "video")
_PROBED = 20


def build_streams(config: DictConfig, utterances: Sequence[Utterance]) -> dict[str, Stream]:
    """By default the sound comes first, as the first stream aligns the others, and the user's own streams last.

    A stream of the user's own is a top-level setting that has a `source`, as `audio` and `video` have.
    """
    arrays: dict[str, list[FeatureArray]] = {}
    for array in (array for each in utterances for array in each.clip.arrays):
        arrays.setdefault(array.stream, []).append(array)
    own = [str(name) for name, node in config.items_ex(resolve=False) if _is_stream(node) and name not in _MEDIA]
    if config.streams is None:
        recordings = [each for each in utterances if each.clip.has_media]
        found = dict.fromkeys([*arrays, *(_media_of(recordings) if recordings else ())])
        names = list(dict.fromkeys([*sorted(found, key=lambda name: name != "audio"), *own]))
    else:
        names = listed(config.streams)
    if not names or not set(names) <= {*_MEDIA, *arrays, *own}:
        raise InputError(
            f"streams must list audio, video or both, or a manifest's own streams, got {names}; "
            "+NAME.source._target_=my_module.MySource adds one of your own"
        )
    streams = {
        name: instantiate(config.arrays, source=_source(arrays[name])) if name in arrays else _stream(config[name])
        for name in names
    }
    for stream in streams.values():
        check_saveable(stream)
    return streams


def _is_stream(node: object) -> bool:
    return isinstance(node, DictConfig) and "source" in node


def _stream(node: DictConfig) -> Stream:
    return instantiate({"_target_": "avsr_torch.features.Stream", **plain(node)})


def _media_of(utterances: Sequence[Utterance]) -> set[str]:
    """Which of "audio" and "video" any of a spread of the clips has."""
    media, errors = set(), []
    for utterance in utterances[:: max(len(utterances) // _PROBED, 1)]:
        try:
            recording = Recording(utterance.clip)
        except InputError as error:
            errors.append(str(error))
        else:
            media |= {name for name, has in (("audio", recording.has_audio), ("video", recording.has_video)) if has}
    if not media:
        raise InputError(listing("None of the clips that were tried can be read", errors))
    return media


def _source(arrays: Sequence[FeatureArray]) -> ArraySource:
    """With the commonest width of a spread of the files, so that a stray one is skipped and not followed."""
    widths, errors = [], []
    for array in arrays[:: max(len(arrays) // _PROBED, 1)]:
        try:
            widths.append(read_array(array).shape[1])
        except InputError as error:
            errors.append(str(error))
    if not widths:
        raise InputError(listing(f"None of the files of {arrays[0].stream} that were tried can be read", errors))
    assert arrays[0].rate is not None
    return ArraySource(arrays[0].stream, max(widths, key=widths.count), arrays[0].rate)
