"""A report's tables, as rows of plain values. Each is also written as CSV."""

from itertools import combinations
from statistics import median
from typing import Any

import numpy as np

from avsr_torch.evaluation.experiments.results import Results
from avsr_torch.evaluation.metrics import confusions, holm, paired_test

Rows = list[dict[str, Any]]


def error_rows(results: Results) -> Rows:
    """Each method under each condition."""
    return [
        {
            "condition": result.name,
            "series": result.series,
            "level": result.level,
            "method": results.label(method),
            **_flat(results.metrics[result.name, method]),
            "audio_weight": median(result.weights[method]) if method in result.weights else None,
        }
        for result in results.by_condition
        for method in result.hypotheses
    ]


def significance_rows(results: Results) -> Rows:
    """Each pair of methods under each condition, with the main method first where it is one of them.

    `p_holm` allows for all the comparisons that share a first method in one condition.
    """
    rows: Rows = []
    for result in results.by_condition:
        methods = sorted(result.hypotheses, key=lambda method: method != results.main)
        errors = {method: results.counts[result.name, method][:, 1:].sum(1) for method in methods}
        p = {frozenset(pair): paired_test(errors[pair[0]], errors[pair[1]]) for pair in combinations(methods, 2)}
        for method in methods:
            others = [other for other in methods if other != method]
            values = [p[frozenset((method, other))] for other in others]
            rows += [
                {
                    "condition": result.name,
                    "method": results.label(method),
                    "other": results.label(other),
                    "wer_difference": results.metrics[result.name, method]["wer"]
                    - results.metrics[result.name, other]["wer"],
                    "p": value,
                    "p_holm": adjusted,
                }
                for other, value, adjusted in zip(others, values, holm(values), strict=True)
            ]
    return rows


def speaker_rows(results: Results) -> Rows:
    clips: dict[str, list[int]] = {speaker: [] for speaker in sorted(set(results.speakers))}
    for index, speaker in enumerate(results.speakers):
        clips[speaker].append(index)
    return [
        {"speaker": speaker, "condition": condition, "method": results.label(method)}
        | _flat(results.metrics_of(condition, method, own))
        for speaker, own in clips.items()
        for condition, method in results.counts
    ]


def confusion_rows(results: Results) -> Rows:
    return [
        {"condition": result.name, "method": results.label(method), "said": said, "recognised": heard, "count": count}
        for result in results.by_condition
        for method, texts in result.hypotheses.items()
        for (said, heard), count in confusions(results.references, texts).most_common()
    ]


def condition_rows(results: Results) -> Rows:
    """What each condition did to the clips, and the share of frames on which MSP took each combination."""
    rows = []
    for result in results.by_condition:
        frames = max(result.frames, 1)
        row: dict[str, Any] = {"condition": result.name}
        row |= {f"valid {stream}": count / frames for stream, count in result.valid.items()}
        row |= {f"msp chose {streams}": count / frames for streams, count in result.chosen.items()}
        if result.kbps:
            row |= {
                "kbps": float(np.mean(result.kbps)),
                "kbps_lowest": min(result.kbps),
                "kbps_highest": max(result.kbps),
            }
        rows.append(row)
    return rows


def hypothesis_rows(results: Results) -> Rows:
    return [
        {"condition": result.name, **clip}
        | {f"by {results.label(method)}": texts[index] for method, texts in result.hypotheses.items()}
        for result in results.by_condition
        for index, clip in enumerate(results.clips)
    ]


def _flat(metrics: dict[str, Any]) -> dict[str, Any]:
    low, high = metrics["confidence_interval"]
    rest = {name: value for name, value in metrics.items() if name != "confidence_interval"}
    return {"wer": metrics["wer"], "low": low, "high": high} | rest
