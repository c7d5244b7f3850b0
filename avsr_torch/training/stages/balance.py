"""The stage that tunes each fusion's acoustic scale and insertion penalty, and measures it, on the dev clips."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import groupby, product
from operator import itemgetter

import torch
from torch import Tensor, nn

from avsr_torch.data.corpora import Utterance
from avsr_torch.recognition import Recognizer
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.data.corpus import Corpus
from avsr_torch.training.data.examples import Batch, Example
from avsr_torch.training.modules.base import count_errors
from avsr_torch.training.running.passes import Statistics
from avsr_torch.training.running.runner import Runner
from avsr_torch.training.speakers import adapted
from avsr_torch.training.stages.context import Context
from avsr_torch.training.stages.cross_fitting import CrossFitting

# Of settings that tie, the first wins, and those that a fusion has already come first.
_SCALES = (1.0, 0.5, 2.0, 0.25)
_PENALTIES = (0.0, 10.0, 30.0, 100.0)
# Under an n-gram model, which keeps its weight meanwhile, searches are slow and errors change little. So fewer pairs
# of a scale and a penalty are tried, with the penalty in nats of that model.
_WITH_LM = (1.0, 1.5), (1.0, 0.0), (0.75, 2.0), (1.33, 1.0)


@dataclass
class BalanceStage:
    """Gives `dev_wer`. A fusion that a later stage adds is neither tuned nor measured."""

    def fusions(self, streams: Sequence[str]) -> Sequence[str]:
        return ()

    def __call__(self, context: Context) -> Context:
        model = context.model.with_grammar(context.dev_grammar) if context.dev_grammar else context.model
        examples = [*context.dev, *context.out_of_vocabulary]
        return replace(context, dev_wer=balance(model, context.corpus, examples, context.runner, context.cross_fitting))


def balance(
    model: Recognizer, corpus: Corpus, examples: Sequence[Example], runner: Runner, cross_fitting: CrossFitting
) -> dict[str, float]:
    """Give each fusion the scale and word penalty with the fewest errors, and return cross-fitted word error rates."""
    if not examples:
        return {}
    examples = adapted(model, corpus, runner, examples)

    def errors_on(half: Set[Utterance], stand_ins: Mapping[str, Fusion]) -> Statistics:
        fusions = dict(model.fusions.items()) | dict(stand_ins)
        streams = {name for each in fusions.values() for name in each.streams}

        def collect(batch: Batch) -> Statistics:
            scores = model.scorer(batch.observations, streams)
            return {name: _errors(model, fusion, scores, batch) for name, fusion in fusions.items()}

        # A beam holds few scores, and shares the clips of a batch among threads.
        batched = corpus.decoding_batches if model.lm is None else corpus.batches
        batches = batched([each for each in examples if each.utterance in half], model.streams)
        modules = nn.ModuleList([model, *stand_ins.values()])
        none = {name: torch.zeros(len(_candidates(model, each))) for name, each in fusions.items()}
        return runner.total("tuning on half of the dev clips", modules, batches, collect) or none

    first, second = map(errors_on, cross_fitting.halves, cross_fitting.stand_ins)
    words, rates = sum(len(example.words) for example in examples), {}
    for name, fusion in model.fusions.items():
        scale, penalty = _candidates(model, fusion)[(first[name] + second[name]).argmin()]
        lm_weight = model.pipeline(fusion).lm_weight
        fusion.scale, fusion.word_penalty = fusion.scale * scale, penalty * scale
        if model.lm is not None:
            fusion.lm_weight = lm_weight / fusion.lm_unit
        rates[name] = int(first[name][second[name].argmin()] + second[name][first[name].argmin()]) / words
    return rates


def _candidates(model: Recognizer, fusion: Fusion) -> list[tuple[float, float]]:
    """Scales and penalties."""
    if model.lm is not None:
        return [(scale, penalty * model.pipeline(fusion).lm_weight) for scale, penalty in _WITH_LM]
    return list(product(_SCALES, dict.fromkeys([fusion.word_penalty, *_PENALTIES])))


def _errors(model: Recognizer, fusion: Fusion, scores: Scores, batch: Batch) -> Tensor:
    """On the whole batch, with each penalty at each scale. The streams are fused only once."""
    pipeline, errors = replace(model.pipeline(fusion), threshold=0.0), []
    fused, lengths = pipeline.fused(scores), scores.lengths.tolist()
    for scale, candidates in groupby(_candidates(model, fusion), itemgetter(0)):
        scaled = fused * scale
        for _, penalty in candidates:
            found = pipeline.decoder_with(penalty * scale).decode(scaled, lengths)
            texts = (pipeline.reading(each or ()).text for each in found)
            errors.append(sum(map(count_errors, batch.transcripts, texts)))
    return torch.tensor(errors)
