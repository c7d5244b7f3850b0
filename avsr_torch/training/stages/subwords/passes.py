"""Passes over the training clips: one that aligns them, and those that learn under that alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from avsr_torch.emissions import GaussianMixture
from avsr_torch.emissions.aligned import aligned_statistics
from avsr_torch.emissions.transforms import decorrelating
from avsr_torch.language import SubwordModels
from avsr_torch.language.subwords.tying import Tying
from avsr_torch.recognition.observations import adapted
from avsr_torch.training.alignment import Aligner
from avsr_torch.training.data.batches import Batches
from avsr_torch.training.data.examples import Batch
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.projections import fit_lda
from avsr_torch.training.stages.subwords.tree import grow_tree

_LARGER = 10  # times the usual batch, as a frame is scored under one state only, and the sums are large
_PASSES = 2  # after each split


class Input(NamedTuple):
    """The features of an emission model, or those under the speakers' transforms."""

    name: str
    is_adapted: bool = False


class _Frames(NamedTuple):
    """Those of a batch that are valid and aligned."""

    features: Tensor  # [N, D]
    codes: Tensor  # [N]


@dataclass
class Passes:
    """Keeps `context.train` aligned in `codes`, which hold under any tying."""

    context: Context

    @property
    def words(self) -> SubwordModels:
        return cast(SubwordModels, self.context.model.words)

    @property
    def frames(self) -> int:
        return sum(each.length for each in self.context.train)

    def align(self, stream: str) -> None:
        """By the best path under that stream's Gaussians. The transitions are then learned from those paths."""
        context, tying = self.context, self.words.tying
        aligner, on_cpu = Aligner(context.model, {stream: 1.0}), Tying(tying.sizes, tying.num_hmms, tying.states)
        on_cpu.load_state_dict(tying.state_dict())

        def compute(batch: Batch) -> list[Tensor]:
            columns, starts = (each.numpy(force=True) for each in aligner.best_paths(batch))
            paths = ((columns[row, : e.length], starts[row, : e.length]) for row, e in enumerate(batch.examples))
            return [torch.from_numpy(on_cpu.codes_of(*each) if each[0][0] >= 0 else each[0]).int() for each in paths]

        batches = context.corpus.batches(context.train, [stream])
        found = context.runner.map(f"{stream}: aligning", context.model, batches, compute)
        train = [replace(each, codes=codes) for each, codes in zip(context.train, found, strict=True)]
        self.context = replace(context, train=train)
        self._learn_transitions()
        self.use(tying)

    def use(self, tying: Tying) -> None:
        """Give the model that tying, and the clips their `alignment` under it. The emissions are left as they are."""
        self.context.model.words = self.words.with_tying(tying)
        train = [replace(each, alignment=tying.columns_of(each.codes)) for each in self.context.train]
        self.context = replace(self.context, train=train)

    def tree(self, source: Input, leaves: int) -> Tying:
        """The tying that suits those features."""
        context = self.context
        seen = np.zeros(0, np.int32)
        for first in range(0, len(context.train), 1000):
            seen = np.union1d(seen, torch.cat([each.codes.unique() for each in context.train[first : first + 1000]]))
        codes = torch.from_numpy(seen[seen >= 0])

        def collect(frames: Mapping[Input, _Frames]) -> Statistics:
            features, own = frames[source]
            features = features.double()
            moments = torch.cat([torch.ones_like(features[:, :1]), features, features.square()], 1)
            rows = torch.searchsorted(codes.to(own.device), own)
            return {"moments": moments.new_zeros(len(codes), moments.shape[1]).index_add_(0, rows, moments)}

        total = context.runner.total(f"{source.name}: tree", nn.Module(), self._batches([source]), collect)
        fewest = context.settings.subwords.fewest_frames
        return grow_tree(self.words.tying, codes.numpy(), total["moments"].numpy(), leaves, fewest)

    def mixtures(self, tyings: Mapping[Input, Tying], mixtures: int, passes: int = _PASSES) -> list[GaussianMixture]:
        """New Gaussians for each input, which are split up to that number, and then get so many `passes`."""
        context = self.context
        dims = {name: stream.dim for name, stream in context.model.streams.items()}
        sizes = (sum(dims[part] for part in context.model.scorer.parts([each.name])) for each in tyings)
        models = [GaussianMixture(tying.num_columns, dim) for tying, dim in zip(tyings.values(), sizes, strict=True)]
        for size in [*(2**power for power in range((mixtures - 1).bit_length())), mixtures]:
            models = [each.split(size) for each in models]
            self.reestimate(tyings, models, 1 if size == 1 else passes if size == mixtures else _PASSES)
        return models

    def reestimate(self, tyings: Mapping[Input, Tying], models: Sequence[GaussianMixture], passes: int) -> None:
        """EM on the `models` of those inputs. A state that no frame visits becomes the Gaussian of all frames."""
        context, settings = self.context, self.context.settings

        def collect(frames: Mapping[Input, _Frames]) -> Statistics:
            return {
                number: aligned_statistics(models[number], frames[each].features, tying.columns_of(frames[each].codes))
                for number, (each, tying) in enumerate(tyings.items())
            }

        def update(total: Statistics) -> None:
            for number, gaussians in enumerate(models):
                unseen = total[number]["counts"].sum(1) == 0
                gaussians.update(total[number], settings.variance_floor, settings.prior_count)
                count, sums, squares = (total[number][key].sum((0, 1)) for key in ("counts", "sums", "squares"))
                gaussians.means[unseen] = (sums / count).float()
                gaussians.log_variances[unseen] = (squares / count - (sums / count) ** 2).clamp(min=1e-6).log().float()

        names, size = ", ".join(dict.fromkeys(each.name for each in tyings)), models[0].mixtures
        title = f"{names}: {models[0].num_states} tied states of {size} Gaussian{'s' * (size > 1)}"
        modules = nn.ModuleList([*models, *tyings.values()])
        context.runner.run(title, modules, self._batches(list(tyings)), collect, update, passes)

    def project(self, name: str) -> None:
        """Teach a stream its LDA, and then the rotation under which each state's features are least correlated."""
        context, stream = self.context, self.context.model.streams[name]
        lda, count = stream.lda, self.words.num_columns
        assert lda is not None
        fit_lda(context, name, lambda batch: batch.alignments)
        full = GaussianMixture(count, stream.dim, covariance="full")

        def collect(batch: Batch) -> Statistics:
            frames, states = [], []
            for signal, columns in zip(batch.signals[name], batch.alignments, strict=True):
                values, _, valid = stream.unstandardised(signal)
                kept = valid & (columns[: len(valid)] >= 0)
                frames.append(values[kept])
                states.append(columns[: len(valid)][kept])
            return aligned_statistics(full, torch.cat(frames), torch.cat(states))

        def update(total: Statistics) -> None:
            counts, sums, products = (total[key][:, 0] for key in ("counts", "sums", "squares"))
            scatter = products - sums[:, :, None] * sums[:, None] / counts.clamp(min=1)[:, None, None]
            # LDA has made the mean covariance the identity, which steadies the states that have few frames.
            steadied = (scatter + torch.eye(stream.dim).to(scatter)) / (counts + 1)[:, None, None]
            lda.axes.copy_(lda.axes.double() @ decorrelating(steadied, counts).T)

        corpus = replace(context.corpus, batch_frames=_LARGER * context.corpus.batch_frames)
        batches = corpus.batches([each for each in context.train if name in each.usable], signals=[name])
        context.runner.run(f"{name}: MLLT", nn.ModuleList([stream, full]), batches, collect, update)

    def _batches(self, inputs: Sequence[Input]) -> Batches:
        corpus, scorer = self.context.corpus, self.context.model.scorer
        corpus = replace(corpus, batch_frames=_LARGER * corpus.batch_frames)
        batches = corpus.batches(self.context.train, scorer.parts(each.name for each in inputs))

        def load(indices: Sequence[int]) -> dict[Input, _Frames]:
            batch: Batch = batches.load(indices)
            codes, found = nn.utils.rnn.pad_sequence([each.codes for each in batch.examples], True, -1), {}
            for each in inputs:
                features, valid = scorer.inputs(batch.observations, each.name)
                if each.is_adapted:
                    features = batch.observations.features.get(adapted(each.name), features)
                kept = valid & (codes >= 0)
                found[each] = _Frames(features[kept], codes[kept])
            return found

        return Batches(batches.groups, load)

    def _learn_transitions(self) -> None:
        units, tying = self.words.units, self.words.tying
        counts, firsts = np.zeros(3 * units.num_columns), np.array(units.first_columns)
        for example in self.context.train:
            if (codes := example.codes.numpy())[0] >= 0:
                unit, *_, state = tying.parts_of(codes)
                counts += np.bincount(3 * (firsts[unit] + state) + (np.diff(codes, append=-1) != 0), None, len(counts))
        units.update(torch.from_numpy(counts).view(-1, 3))
