"""Chooses a job's units, and with them the settings that depend on those."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf

from avsr_torch.data.corpora import Utterance
from avsr_torch.data.media import Recording
from avsr_torch.errors import InputError
from avsr_torch.jobs.config import plain
from avsr_torch.training.units import UNITS, choose_units

log = logging.getLogger(__name__)

_WIDEBAND, _PROBED = 16000, 50


def with_units(config: DictConfig, utterances: Sequence[Utterance]) -> DictConfig:
    """A copy whose `units` are set, with one value for each `{words:, subwords:}` and `{narrowband:, wideband:}`.

    Where such a pair has other keys beside it, the chosen value is a mapping of those among them that are `auto`.
    That is for values that an override could not put in a pair's place, such as a list.
    """
    units = config.units
    if units not in (None, *UNITS):
        raise InputError(f"units must be one of {', '.join(UNITS)}, or null, got {units!r}")
    if units == "phones" and config.pronunciations is None:
        raise InputError("units=phones needs pronunciations=FILE, a dictionary; units=letters needs none")
    if OmegaConf.select(config, "stages.asynchrony.own"):
        if units not in (None, "words") or config.pronunciations is not None:
            raise InputError("stages.asynchrony.own needs units=words: over phones or letters, streams have own trees")
        units = "words"
    if units is None and config.init_from is None:
        units, reason = choose_units(utterances, config.pronunciations is not None)
        log.info("Chose units=%s, as %s", units, reason)
    whole = units in (None, "words")
    choices = {
        ("words", "subwords"): "words" if whole else "subwords",
        ("narrowband", "wideband"): "narrowband" if whole or not _is_wideband(utterances) else "wideband",
    }

    def chosen(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(chosen, node)) if isinstance(node, list) else node
        for pair, key in choices.items():
            if node.keys() >= set(pair):
                others = {name: value for name, value in node.items() if name not in pair and value != "auto"}
                return chosen(node[key] | others if others else node[key])
        return {name: chosen(value) for name, value in node.items()}

    settled = OmegaConf.create(chosen(plain(config)) | {"units": units})
    OmegaConf.set_struct(settled, True)
    return settled


def _is_wideband(utterances: Sequence[Utterance]) -> bool:
    """Whether all of a spread of the clips are."""
    rates = []
    for each in utterances[:: len(utterances) // _PROBED + 1]:
        with suppress(InputError):  # it is reported when it is read
            rates.append(each.clip.has_media and Recording(each.clip).sample_rate)
    return min(filter(None, rates), default=0) >= _WIDEBAND
