"""The hybrid's stage: a network takes the place of each stream's Gaussian mixtures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from avsr_torch.emissions import NeuralEmissions
from avsr_torch.errors import InputError, listing
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.hmm import viterbi
from avsr_torch.language import WordModels
from avsr_torch.recognition.components import build, describe
from avsr_torch.recognition.decoding import Fusion
from avsr_torch.recognition.scoring import Scorer
from avsr_torch.training.data.corpus import Batch, Corpus
from avsr_torch.training.gradient import seeded
from avsr_torch.training.modules.em import transcript_grammar
from avsr_torch.training.running.runner import Statistics
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.projections import StreamStages
from avsr_torch.training.stages.networks.fit import Lesson, NetworkSettings, fit_network


@dataclass
class NetworkStage:
    """See `conf/stages/networks.yaml`. The networks learn from `context.train` alone.

    Args:
        streams: the settings for the recordings' streams.
        arrays: given `features`, makes the settings for a stream that comes as .npy files.
    """

    streams: Mapping[str, NetworkSettings]
    arrays: Callable[..., NetworkSettings]

    def __call__(self, context: Context) -> None:
        model, old, runner = context.model, context.corpus, context.runner
        arrays = [name for name, stream in model.streams.items() if stream.source.medium == "array"]
        settings = {
            name: self.arrays(features=NetworkStream(stream.source, stream.mean_window, stack=True))
            if name in arrays
            else self.streams[name]
            for name, stream in model.streams.items()
        }
        labels = _align(context)
        with seeded(context.seed):
            emissions = {name: each.emissions(model.words.num_columns) for name, each in settings.items()}
        _install(model, {name: each.features for name, each in settings.items()}, emissions)

        for stream in model.streams.values():
            stream.source.prepare()
        context.corpus = Corpus(dict(model.streams), old.cache, None, old.workers, old.seed)
        measured = context.corpus.measure([*context.train, *context.dev], runner, "reading for the networks")
        if errors := [example.error for example in measured if example.error]:
            raise InputError(listing("Clips that could be read before can't be now", errors))
        context.train, context.dev = measured[: len(labels)], measured[len(labels) :]
        for name in arrays:
            StreamStages(model, name, context.corpus, context.train, runner).standardise()
        for name, each in settings.items():
            lessons = [
                Lesson(example, states, _speech(states, model.words))
                for example, states in zip(context.train, labels, strict=True)
                if states is not None and name in example.usable and model.grammar.accepts(example.words)
            ]
            fit_network(context, name, emissions[name], each, lessons)


def _align(context: Context) -> list[Tensor | None]:
    """For each training clip, each frame's score column on the best path under all streams, if there is a path."""
    model, places = context.model, {id(example): place for place, example in enumerate(context.train)}

    def collect(batch: Batch) -> Statistics:
        network = model.words.lexicon().expand_each([transcript_grammar(each.words) for each in batch.examples])
        scores, valid, lengths = model.scorer(batch.observations, model.streams, network.columns)
        fused = torch.stack([torch.where(valid[name][..., None], scores[name], 0.0) for name in scores]).sum(0)
        path = viterbi(fused, network.graph, lengths)
        columns = network.columns.gather(1, path.states.clamp(min=0).long()).to("cpu", torch.int32)
        return {
            "paths": [
                (places[id(example)], row[: example.length].clone())
                for example, row, found in zip(batch.examples, columns, path.score.isfinite().tolist(), strict=True)
                if found
            ]
        }

    batches = context.corpus.batches(context.train, model.streams)
    paths = dict(context.runner.total("aligning for the networks", model, batches, collect)["paths"])
    return [paths.get(places[id(example)]) for example in context.train]


def _speech(states: Tensor, words: WordModels) -> range:
    spoken = (states < words.num_columns - words.silence_states).nonzero()
    return range(int(spoken[0]), int(spoken[-1]) + 1)


def _install(model: Any, streams: Mapping[str, nn.Module], emissions: Mapping[str, NeuralEmissions]) -> None:
    """A network's scores don't grow with its number of features, so the rules no longer divide by that."""
    model.streams, model.scorer = nn.ModuleDict(streams), Scorer(emissions)
    fusions = {}
    for name, fusion in model.fusions.items():
        if set(fusion.streams) <= set(streams):
            rule = describe(fusion.rule)
            if rule.get("dims"):
                rule["dims"] = dict.fromkeys(rule["dims"], 1)
            fusions[name] = Fusion(build(rule, map(type, fusion.rule.modules())))
    model.fusions = nn.ModuleDict(fusions)
