"""What decoding with fusion=async costs, against the synchronous weighted product.

python scripts/benchmark_async.py run/model dev.csv
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from avsr_torch import Recognizer
from avsr_torch.data.manifest import read_manifest
from avsr_torch.data.media import Recording
from avsr_torch.fusion import ProductHMM
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.observations import Observations


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The best of `repeats`, after one run that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:])


def from_features(model: Recognizer, observations: Observations, fusion: Fusion) -> list[str]:
    return model.decode(model.scorer(observations, fusion.streams), fusion)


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
        baseline: list[float] = []
        for name, fusion in fusions.items():
            graph, scores = model.network_of(fusion).graph, model.scorer(observations, fusion.streams)
            jobs = partial(from_features, model, observations, fusion), partial(model.decode, scores, fusion)
            times = [milliseconds(job, arguments.repeats) for job in jobs]
            baseline = baseline or times
            cells = " | ".join(f"{own:.1f} ({own / base:.1f}x)" for own, base in zip(times, baseline, strict=True))
            print(f"| {len(observations.lengths)} | {name} | {graph.num_states} | {graph.num_arcs} | {cells} |")


if __name__ == "__main__":
    main()
