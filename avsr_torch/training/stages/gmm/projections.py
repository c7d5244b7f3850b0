"""The stages that teach a stream its projections. Each is one pass."""

from collections.abc import Sequence

import torch

from avsr_torch.recognition import Recognizer
from avsr_torch.training.data.corpus import Batch, Corpus, Example
from avsr_torch.training.modules.em import Aligner
from avsr_torch.training.running.runner import Runner, Statistics


class StreamStages:
    def __init__(
        self, model: Recognizer, name: str, corpus: Corpus, examples: Sequence[Example], runner: Runner
    ) -> None:
        self.model, self.name, self.corpus, self.runner = model, name, corpus, runner
        self.stream = model.streams[name]
        self.examples = [example for example in examples if name in example.usable]

    def pca(self) -> None:
        def collect(batch: Batch) -> Statistics:
            clips = [(self.stream.centred(signal), signal.valid) for signal in batch.signals[self.name]]
            return {
                measure: pca.statistics(torch.cat([parts[measure][valid] for parts, valid in clips]))
                for measure, pca in self.stream.pca.items()
            }

        def update(total: Statistics) -> None:
            for measure, pca in self.stream.pca.items():
                pca.update(total[measure])

        batches = self.corpus.batches(self.examples, signals=[self.name])
        self.runner.run(f"{self.name}: PCA", self.model, batches, collect, update)

    def lda(self, aligner: Aligner, features: Sequence[str]) -> None:
        """A frame's class is its likeliest state under `aligner`, which reads the streams `features`."""
        lda = self.stream.lda
        assert lda is not None

        def collect(batch: Batch) -> Statistics:
            alignment = aligner(batch)
            share, state = alignment.occupancy.max(2)
            stacks, classes = [], []
            for signal, placed, columns in zip(
                batch.signals[self.name], share > 0, alignment.columns.gather(1, state), strict=True
            ):
                window, _, valid = self.stream.in_context(signal)
                kept = valid & placed[: len(valid)]
                stacks.append(window[kept].flatten(1))
                classes.append(columns[: len(valid)][kept])
            return lda.statistics(torch.cat(stacks), torch.cat(classes), self.model.words.num_columns)

        batches = self.corpus.batches(self.examples, features, signals=[self.name])
        self.runner.run(f"{self.name}: alignment and LDA", self.model, batches, collect, lda.update)

    def standardise(self) -> None:
        def collect(batch: Batch) -> Statistics:
            clips = [self.stream.unstandardised(signal) for signal in batch.signals[self.name]]
            return self.stream.standardise.statistics(torch.cat([clip.values[clip.valid] for clip in clips]))

        batches = self.corpus.batches(self.examples, signals=[self.name])
        self.runner.run(f"{self.name}: statistics", self.model, batches, collect, self.stream.standardise.update)
