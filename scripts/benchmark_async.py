"""What decoding with fusion=async costs, against the synchronous weighted product.

python scripts/benchmark_async.py run/model dev.csv
"""

import argparse
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from avsr_torch import Recognizer
from avsr_torch.data.corpora import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.fusion import ProductHMM
from avsr_torch.language import Lexicon
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.observations import Observations
from avsr_torch.recognition.scoring import Scores


def milliseconds(jobs: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Each job's best time. They take turns, so that a slow spell of the machine touches all alike."""
    rounds = [[min(timeit.repeat(job, number=1, repeat=3)) for job in jobs] for _ in range(repeats)]
    return [1000 * min(times) for times in zip(*rounds, strict=True)]


def from_scores(model: Recognizer, scores: Scores, fusion: Fusion) -> object:
    return model.pipeline(fusion).read(scores)


def from_features(model: Recognizer, observations: Observations, fusion: Fusion) -> object:
    return from_scores(model, model.scorer(observations, fusion.streams), fusion)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=32, help="the size of the larger batch")
    parser.add_argument("--repeats", type=int, default=10)
    arguments = parser.parse_args()
    model = Recognizer.load(arguments.model)
    clips = [
        {name: stream(stream.source(Recording(utterance.clip))) for name, stream in model.streams.items()}
        for utterance in read_manifest(arguments.manifest)[: arguments.clips]
    ]
    rule = model.fusion("async").rule
    unpruned = Fusion(ProductHMM(rule.models, rule.weights, None, rule.silence, reads=rule.reads))
    fusions = {"weighted": model.fusion("weighted"), "async": model.fusion("async"), "no bound, no pruning": unpruned}

    print("| Clips | Fusion | States | Arcs | From features, ms | From scores, ms |\n|---|---|---|---|---|---|")
    for observations in Observations.collate(clips[:1]), Observations.collate(clips):
        scores = model.scorer(observations, rule.streams)
        columns = [
            milliseconds([partial(job, fusion) for fusion in fusions.values()], arguments.repeats)
            for job in (partial(from_features, model, observations), partial(from_scores, model, scores))
        ]
        for row, (name, fusion) in enumerate(fusions.items()):
            graph = Lexicon(fusion.graphs(model.words)).expand(model.grammar).graph
            cells = " | ".join(f"{times[row]:.1f} ({times[row] / times[0]:.1f}x)" for times in columns)
            print(f"| {len(observations.lengths)} | {name} | {graph.num_states} | {graph.num_arcs} | {cells} |")


if __name__ == "__main__":
    main()
