"""The job of `avsr check`."""

import math

from omegaconf import DictConfig

from avsr_torch.data.cache import CacheError
from avsr_torch.errors import InputError
from avsr_torch.evaluation.checks.findings import CheckedClip, Finding, find_faults
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.jobs import datasets, recipes
from avsr_torch.jobs.config import feature_cache
from avsr_torch.jobs.units import with_units
from avsr_torch.language import Grammar, GrammarError, SubwordModels
from avsr_torch.recognition.extraction import CachedSource
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.selection import sort_out
from avsr_torch.training.recipe import Recipe
from avsr_torch.training.units import MOST_MISSING, missing_words


def check_corpus(config: DictConfig) -> tuple[dict[str, list[CheckedClip]], list[Finding]]:
    """The usable clips of each part, and the findings. The features are cached for training with the same settings."""
    try:
        return _read(config, datasets.splits(config.data, lenient=True, grammar=datasets.grammar(config)))
    except (GrammarError, CacheError) as error:
        raise InputError(str(error)) from None


def _read(config: DictConfig, fold: Fold) -> tuple[dict[str, list[CheckedClip]], list[Finding]]:
    recipe, cache = recipes.build_recipe(with_units(config, fold.train), fold.train), feature_cache(config)
    if not isinstance(recipe, Recipe):
        raise InputError("a corpus is checked by itself: leave out init_from")
    for stream in recipe.streams.values():
        stream.source.prepare()
    given = {name: part for name in ("train", "dev", "test") if (part := getattr(fold, name))}
    corpus = Corpus(recipe.streams, cache, None, config.data.workers, config.seed)
    sources = {name: CachedSource(stream.source, cache, config.seed) for name, stream in recipe.streams.items()}
    parts, unusable, unspelled = {}, list(fold.skipped), []
    for name, part in given.items():
        longest = math.inf if name == "test" else LONGEST_CLIP
        examples = corpus.extract([Example(each) for each in part], f"reading {name}", longest)
        grammar = recipe.grammar or Grammar.word_loop({word for example in examples for word in example.words})
        usable, faults = sort_out(examples, grammar, words := recipe.first_words(examples, grammar))
        if isinstance(words, SubwordModels) and name == "train":
            missing = missing_words(words, examples)
            too_many = missing.total() > MOST_MISSING * sum(len(each.words) for each in examples)
            lines = [f"{word} {count}" for word, count in missing.most_common()]
            unspelled = [Finding(too_many, "Words without a pronunciation, with their counts", lines)] if lines else []
        parts[name] = [CheckedClip.of(example, sources) for example in usable]
        unusable += faults
    findings = [*find_faults(parts, recipe.grammar), *unspelled]
    return parts, [*findings, Finding(True, "Clips that can't be used", unusable)] if unusable else findings
