"""Expanding JSGF rules to a word network."""

from pathlib import Path
from typing import NamedTuple

from avsr_torch.language.grammar_network import END, START, GrammarError, WordNetwork
from avsr_torch.language.jsgf_imports import LinkedRules
from avsr_torch.language.jsgf_syntax import (
    MAX_NESTING,
    TOO_DEEP,
    Choice,
    Expression,
    Reference,
    Repeat,
    Series,
    Words,
)


class _Place(NamedTuple):
    """Where in the grammar an expression is met."""

    rules: tuple[str, ...]  # those being expanded, outermost first
    origin: str  # of the reference to the innermost
    depth: int


def expand_jsgf(text: str, source_name: str, path: Path | None = None) -> WordNetwork:
    """The network of the sentences that any public rule allows. Imports are looked for beside `path`."""
    rules, network = LinkedRules(text, source_name, path), WordNetwork(source_name)
    entries: dict[tuple[str, int], int] = {}  # (rule, the node that follows it) -> its first node
    # Expressions still to be laid from one node to another. Each is the only one that adds arcs to its first node.
    pending: list[tuple[Expression, int, int, _Place]] = []

    def branch(expression: Expression, source: int, target: int, place: _Place, log_weight: float = 0.0) -> None:
        network.add_arc(source, entry := network.add_node(), log_weight=log_weight)
        pending.append((expression, entry, target, _Place(place.rules, place.origin, place.depth + 1)))

    for reference in rules.public:
        branch(reference, START, END, _Place((), reference.origin, 0))
    while pending:
        expression, source, target, place = pending.pop()
        if place.depth > MAX_NESTING:
            raise GrammarError(f"{place.origin}: in {place.rules[-1]}, {TOO_DEEP}")
        match expression:
            case Words(words):
                network.add_phrase(source, target, words)
            case Series(items):
                nodes = [source, *(network.add_node() for _ in items[1:]), target]
                pending += [(item, nodes[index], nodes[index + 1], place) for index, item in enumerate(items)]
            case Choice(options):
                for option, log_weight in options:
                    branch(option, source, target, place, log_weight)
            case Repeat(item, may_skip):
                again = source if may_skip else network.add_node()
                network.add_arc(again, target)
                if not may_skip:
                    network.add_arc(again, source)
                branch(item, source, again, place)
            case Reference(rule, origin):
                # A rule that ends in itself is followed by the same node both times, so right recursion closes a loop.
                if (entry := entries.setdefault((rule, target), source)) != source:
                    network.add_arc(source, entry)
                elif rule in place.rules:
                    cause = f"{rule} refers to itself before its end: only right recursion is allowed"
                    raise GrammarError(f"{origin}: {cause}")
                else:
                    pending.append(
                        (rules.bodies[rule], source, target, _Place((*place.rules, rule), origin, place.depth))
                    )
    return network
