"""`avsr check`."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from avsr_torch.data.cache import CacheError
from avsr_torch.errors import InputError
from avsr_torch.evaluation.checks.findings import Finding, Surveyed, examine
from avsr_torch.evaluation.experiments.protocols import Fold
from avsr_torch.features.signal import FRAME_RATE
from avsr_torch.jobs import config as jobs
from avsr_torch.jobs import datasets, recipes
from avsr_torch.jobs.overrides import check_types, with_quoted_paths
from avsr_torch.language import Grammar, GrammarError
from avsr_torch.recognition.measuring import CachedSource
from avsr_torch.training.data.corpus import LONGEST_CLIP, Corpus
from avsr_torch.training.data.examples import Example
from avsr_torch.training.data.selection import sort_out
from avsr_torch.training.recipe import Recipe

_ROLES = [(), ("train",), ("train", "test"), ("train", "dev", "test")]  # by the number of corpora
_SETTING = re.compile(r"[+~]*[\w./@]+=")


def run(corpora: Sequence[str], grammar: str | None) -> int:
    """Print what was found. The exit status is 1 if any of it is a problem."""
    config = _settings(corpora, grammar)
    try:
        parts, findings = _read(config, datasets.splits(config.data, lenient=True, grammar=datasets.grammar(config)))
    except (GrammarError, CacheError) as error:
        raise InputError(str(error)) from None
    for is_problem, title, lines in sorted(findings, key=lambda finding: finding.is_problem):
        print(f"{'Problem' if is_problem else 'Warning'}: {title} ({len(lines):,})", *lines, sep="\n  ", end="\n\n")
    for name, clips in parts.items():
        seconds = sum(clip.example.length for clip in clips) / FRAME_RATE
        words = {word for clip in clips for word in clip.example.words}
        print(f"{name}: {len(clips):,} usable clips, {seconds / 60:.1f} minutes, {len(words):,} different words")
    problems = sum(finding.is_problem for finding in findings)
    print(f"Problems: {problems}. Warnings: {len(findings) - problems}." if findings else "All is well.")
    return int(problems > 0)


def _settings(corpora: Sequence[str], grammar: str | None) -> DictConfig:
    """Those of `avsr train`, so that the features that are cached are the ones that it will ask for."""
    overrides = [each for each in corpora if _SETTING.match(each) and not Path(each).exists()]
    paths = [each for each in corpora if each not in overrides]
    if len(paths) >= len(_ROLES):
        raise InputError(f"expected manifests or folders in the order train [dev] test, got {len(paths)} of them")
    overrides += [f"data.{role}={path}" for role, path in zip(_ROLES[len(paths)], paths, strict=True)]
    overrides += [] if grammar is None else [f"grammar={grammar}"]
    try:
        with hydra.initialize_config_module("avsr_torch.conf", version_base="1.3"):
            config = hydra.compose("train", with_quoted_paths(overrides))
    except HydraException as error:
        raise InputError(str(error)) from None
    if missing := sorted(OmegaConf.missing_keys(config)):
        raise InputError(f"give a value for {', '.join(missing)}, as in {missing[0]}=...")
    check_types(jobs.plain(config))
    return config


def _read(config: DictConfig, fold: Fold) -> tuple[dict[str, list[Surveyed]], list[Finding]]:
    recipe, cache = recipes.build_recipe(config, fold.train), jobs.feature_cache(config)
    if not isinstance(recipe, Recipe):
        raise InputError("a corpus is checked by itself: leave out init_from")
    for stream in recipe.streams.values():
        stream.source.prepare()
    given = {name: part for name in ("train", "dev", "test") if (part := getattr(fold, name))}
    corpus = Corpus(recipe.streams, cache, None, config.data.workers, config.seed)
    sources = {name: CachedSource(stream.source, cache, config.seed) for name, stream in recipe.streams.items()}
    parts, unusable = {}, list(fold.skipped)
    for name, part in given.items():
        longest = math.inf if name == "test" else LONGEST_CLIP
        examples = corpus.extract([Example(each) for each in part], f"reading {name}", longest)
        grammar = recipe.grammar or Grammar.word_loop({word for example in examples for word in example.words})
        usable, faults = sort_out(examples, grammar, recipe.settings.first_words(grammar.vocabulary))
        parts[name] = [Surveyed.of(example, sources) for example in usable]
        unusable += faults
    findings = examine(parts, recipe.grammar)
    return parts, [*findings, Finding(True, "Clips that can't be used", unusable)] if unusable else findings
