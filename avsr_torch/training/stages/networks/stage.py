"""The hybrid's stage: a network takes the place of each stream's Gaussian mixtures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from avsr_torch.emissions.tied import tied, ties_of
from avsr_torch.errors import InputError, listing
from avsr_torch.features.network_stream import NetworkStream
from avsr_torch.recognition.components import build, describe
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.scoring import Scorer
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Example
from avsr_torch.training.gradient import seeded
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.gmm.projections import fit_standardisation
from avsr_torch.training.stages.networks.fit import NetworkSettings, fit_network


@dataclass
class NetworkStage:
    """See `conf/stages/networks.yaml`. The networks learn from `context.train` alone.

    Args:
        streams: the settings for the recordings' streams.
        arrays: given `features`, makes the settings for any other stream, such as one of .npy files.
    """

    streams: Mapping[str, NetworkSettings]
    arrays: Callable[..., NetworkSettings]

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ()

    def __call__(self, context: Context) -> Context:
        model = context.model
        arrays = [
            name
            for name, stream in model.streams.items()
            if stream.source.medium == "array" or name not in self.streams
        ]
        settings = {
            name: self.arrays(features=NetworkStream(stream.source, stream.mean_window, stack=True))
            if name in arrays
            else self.streams[name]
            for name, stream in model.streams.items()
        }
        ties = {name: ties_of(model.scorer.emissions[name]) for name in settings if name in model.scorer.emissions}
        sizes = {name: int(states.max()) + 1 for name, states in ties.items() if states is not None}
        with seeded(context.seed):
            networks = {
                name: each.emissions(sizes.get(name, model.words.num_columns)) for name, each in settings.items()
            }
        emissions = {name: tied(network, ties.get(name)) for name, network in networks.items()}
        _install(model, {name: each.features for name, each in settings.items()}, emissions)

        for stream in model.streams.values():
            stream.source.prepare()
        corpus = replace(context.corpus, streams=model.streams, scratch=None)
        train, dev, others = (_read(corpus, part) for part in (context.train, context.dev, context.out_of_vocabulary))
        context = replace(context, corpus=corpus, train=train, dev=dev, out_of_vocabulary=others)
        for name in arrays:
            fit_standardisation(context, name)
        for name, each in settings.items():
            fit_network(context, name, each)
        return replace(context, best_emissions={}, maximum_likelihood=(), final_emissions={})


def _read(corpus: Corpus, examples: Sequence[Example]) -> list[Example]:
    examples = corpus.extract(examples, "reading for the networks")
    if errors := [example.error for example in examples if example.error]:
        raise InputError(listing("Clips that could be read before can't be now", errors))
    return examples


def _install(model: Any, streams: Mapping[str, nn.Module], emissions: Mapping[str, nn.Module]) -> None:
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
