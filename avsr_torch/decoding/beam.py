"""The beam search, on the CPU: the memory that its kernel works in, and the paths that it leaves."""

from copy import copy
from functools import cache
from importlib import import_module
from math import inf
from types import ModuleType

import numpy as np
from torch import Tensor

from avsr_torch.decoding.beam_plan import Plan
from avsr_torch.decoding.hypothesis import Path
from avsr_torch.language.composition import Composition

_TOKEN = np.dtype(
    [("score", "f8"), ("log_ahead", "f8"), ("context", "i8"), ("text", "i8")]  # the score includes `log_ahead`
    + [(x, "i4") for x in ("state", "record", "slot", "step")]
)
_MEMO = np.dtype([("log_gain", "f8"), ("log_backoff", "f8")] + [(x, "i4") for x in ("span", "asked", "node")], True)
_RECORD = np.dtype([("context", "i8")] + [(x, "i4") for x in ("previous", "state", "time", "closes")])
_FIRST_TOKENS, _FIRST_RECORDS, _BINS, _MEMOS = 256, 8192, 128, 2**15


class BeamSearch:
    """One sequence's tokens. Its memory grows with the paths that are still alive, and not with all that were tried."""

    def __init__(self, composition: Composition, plan: Plan) -> None:
        self._composition, self._plan = composition, plan
        self._tokens, self._active = np.zeros(_FIRST_TOKENS, _TOKEN), 1
        self._tokens[0] = 0.0, 0.0, composition.automaton.start, 0, composition.lexicon.num_states, -1, 0, 0
        self._slots, self._counts = np.full(4 * _FIRST_TOKENS, -1, np.int32), np.empty(_BINS, np.int64)
        self._records, self._written, self._frames = np.empty(_FIRST_RECORDS, _RECORD), 0, 0
        self._memos = np.zeros(_MEMOS if len(plan.successors.firsts) else 0, _MEMO)
        self._memos["span"] = -1

    def accept(self, scores: Tensor) -> None:
        frames = np.ascontiguousarray(scores.numpy(force=True), np.float32)
        tables = self._composition.lexicon.tables, self._composition.tables, self._plan
        while len(frames):
            memory = self._tokens, self._active, self._slots, self._counts, self._memos, self._records, self._written
            done, self._active, self._written, needed = _kernels().advance(*tables, frames, *memory, self._frames)
            frames, self._frames = frames[done:], self._frames + done
            if needed == len(self._tokens):
                self._tokens = _with_room(self._tokens[: self._active], 4 * needed)
                self._slots = np.full(4 * len(self._tokens), -1, np.int32)
            elif needed:
                self._collect_garbage(needed)

    def fork(self) -> "BeamSearch":
        """A search that can go on from here, until this one does."""
        other = copy(self)
        other._tokens = _with_room(self._tokens[: self._active], len(self._tokens))
        return other

    def paths(self, final: bool) -> list[Path]:
        """The best paths whose texts differ; or unless they are `final`, the best one, which may end in any state."""
        tokens = self._tokens[: self._active]
        scores = tokens["score"]
        if final:
            scores = scores + self._composition.log_ending(tokens["state"], tokens["context"])
        wanted, found = self._plan.nbest if final else 1, {}
        for index in (-scores).argsort(kind="stable").tolist():
            _, _, _, text, _, record, _, _ = tokens.item(index)
            if (score := scores.item(index)) == -inf:
                break
            if text not in found:
                states, ends, contexts = (np.empty(self._frames, np.int64) for _ in range(3))
                first = _kernels().trace(self._records, record, states, ends, contexts)
                found[text] = Path(score, states, ends[first:], contexts[first:])
                if len(found) == wanted:
                    break
        return list(found.values())

    def _collect_garbage(self, needed: int) -> None:
        """Move the records that a token still leads back to into a new array. A fork's parent keeps the old one."""
        records, latest = self._records[: self._written], self._tokens["record"][: self._active]
        alive = np.zeros(len(records) + 1, bool)  # the last stands for record -1
        alive[latest] = True
        _kernels().mark_ancestors(np.ascontiguousarray(records["previous"]), alive[:-1])
        kept = np.flatnonzero(alive[:-1])
        numbers = np.full(len(alive), -1, np.int32)
        numbers[kept] = np.arange(len(kept))
        self._records = _with_room(records.take(kept), max(len(self._records), 4 * len(kept) + 32 * needed))
        self._written, previous = len(kept), self._records["previous"][: len(kept)]
        previous[:], latest[:] = numbers[previous], numbers[latest]


@cache
def _kernels() -> ModuleType:
    return import_module("avsr_torch.decoding.beam_cpu")  # Numba is imported on first use


def _with_room(rows: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, rows.dtype)
    larger[: len(rows)] = rows
    return larger
