"""`avsr check`."""

import re
from collections.abc import Sequence
from pathlib import Path

from avsr_torch.errors import InputError
from avsr_torch.evaluation.checks.findings import format_findings
from avsr_torch.jobs.check import check_corpus
from avsr_torch.jobs.config import compose

_ROLES = [(), ("train",), ("train", "test"), ("train", "dev", "test")]  # by the number of corpora
_SETTING = re.compile(r"[+~]*[\w./@]+=")


def run(corpora: Sequence[str], grammar: str | None) -> int:
    """The exit status is 1 if any finding is a problem."""
    parts, findings = check_corpus(compose(_overrides(corpora, grammar)))
    print(format_findings(parts, findings))
    return int(any(finding.is_problem for finding in findings))


def _overrides(corpora: Sequence[str], grammar: str | None) -> list[str]:
    overrides = [each for each in corpora if _SETTING.match(each) and not Path(each).exists()]
    paths = [each for each in corpora if each not in overrides]
    if len(paths) >= len(_ROLES):
        raise InputError(f"expected manifests or folders in the order train [dev] test, got {len(paths)} of them")
    overrides += [f"data.{role}={path}" for role, path in zip(_ROLES[len(paths)], paths, strict=True)]
    return overrides if grammar is None else [*overrides, f"grammar={grammar}"]
