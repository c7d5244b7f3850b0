"""A word network under construction, and its reduction to a small automaton with no empty arcs."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

MAX_ARCS = 200_000

START, END = 0, 1
EMPTY = ""  # the word of an arc that consumes nothing
STOP = (" ", END)  # the arc by which a sentence ends; no word has a space

Arcs = dict[tuple[str, int], float]  # (word, target) -> log weight


class GrammarError(ValueError):
    """A grammar can't be used. The message gives the cause, and the file and line where there is one."""


class WordNetwork:
    """Weighted arcs, some of them empty, that lead from START to END.

    Weights are relative: a node's arcs share probability 1, among those from which END can be reached.
    """

    def __init__(self, source_name: str) -> None:
        self.source_name = source_name
        self._arcs: dict[int, Arcs] = {START: {}, END: {STOP: 0.0}}
        self._size = 0

    def add_node(self) -> int:
        self._grow(0)
        self._arcs[node := len(self._arcs)] = {}
        return node

    def add_arc(self, source: int, target: int, word: str = EMPTY, log_weight: float = 0.0) -> None:
        self._grow(1)
        _accumulate(self._arcs[source], (word, target), log_weight)

    def add_phrase(self, source: int, target: int, words: Iterable[str]) -> None:
        *leading, last = list(words) or [EMPTY]
        for word in leading:
            self.add_arc(source, source := self.add_node(), word)
        self.add_arc(source, target, last)

    def reduce(self) -> list[Arcs]:
        """Each node's arcs, start first, in an automaton that gives every sentence the same probability."""
        nodes = self._live_nodes()
        # Sharing ends first keeps the removal of empty arcs from copying a long list once for each word before it.
        # Nodes between two words are left for now, so that their prefixes can still be shared.
        between_words = {node for node in _after_words(nodes) if all(word != EMPTY for word, _ in nodes[node])}
        nodes = self._without_empty_arcs(_share_ends(nodes, leave=between_words))
        nodes = _share_ends(_share_prefixes(nodes), leave=set())
        number = {node: index for index, node in enumerate(reversed(_postorder(nodes)))}
        return [_renamed(nodes[node], number) for node in number]

    def _grow(self, count: int) -> None:
        self._size += count
        if max(self._size, len(self._arcs)) > MAX_ARCS:
            raise GrammarError(f"{self.source_name}: the grammar expands past the limit of {MAX_ARCS:,} arcs")

    def _live_nodes(self) -> dict[int, Arcs]:
        sources = defaultdict(list)
        for node, arcs in self._arcs.items():
            for _, target in arcs:
                sources[target].append(node)
        live, pending = {END}, [END]
        while pending:
            found = set(sources[pending.pop()]) - live
            live |= found
            pending += found
        if START not in live:
            raise GrammarError(f"{self.source_name}: the grammar allows no sentence")
        return {
            node: _normalised({arc: log_weight for arc, log_weight in arcs.items() if arc[1] in live})
            for node, arcs in self._arcs.items()
            if node in live
        }

    def _without_empty_arcs(self, nodes: dict[int, Arcs]) -> dict[int, Arcs]:
        """Gaussian elimination: node by node, replace each empty arc into it by the arcs that leave it."""
        kept = {START} | _after_words(nodes)
        sources = defaultdict(set)
        for node, arcs in nodes.items():
            for word, target in arcs:
                if word == EMPTY:
                    sources[target].add(node)
        self._size = 0
        order = _postorder(nodes)
        # In this order few arcs are copied twice: passing nodes from the start on, then the others from the end back.
        for node in [node for node in reversed(order) if node not in kept] + [node for node in order if node in kept]:
            if nodes[node].pop((EMPTY, node), None) is not None:
                nodes[node] = _normalised(nodes[node])  # the sum over any number of empty turns
            arcs = nodes[node] if node in kept else nodes.pop(node)
            for source in sorted(sources.pop(node, set()) - {node}):
                if source not in nodes:
                    continue
                self._grow(len(arcs))
                log_entry = nodes[source].pop((EMPTY, node))
                for (word, target), log_weight in arcs.items():
                    _accumulate(nodes[source], (word, target), log_entry + log_weight)
                    if word == EMPTY:
                        sources[target].add(source)
        return {node: nodes[node] for node in _postorder(nodes)}


def _share_prefixes(nodes: dict[int, Arcs]) -> dict[int, Arcs]:
    """Merge the nodes that one word leads to from one node, where nothing else leads to them or they only stop."""
    entries = Counter(target for arcs in nodes.values() for _, target in arcs)
    unused = itertools.count(max(*nodes, END) + 1)
    seen, pending = {START}, [START]
    while pending:
        arcs = nodes[pending.pop()]
        groups = defaultdict(list)
        for word, target in arcs:
            if (word, target) != STOP and target != START and (entries[target] == 1 or nodes[target].keys() == {STOP}):
                groups[word].append(target)
        for word, group in groups.items():
            if len(group) > 1:
                log_entries = [arcs.pop((word, target)) for target in group]
                merged: Arcs = {}
                for target, log_entry in zip(group, log_entries, strict=True):
                    for arc, log_weight in nodes[target].items():
                        _accumulate(merged, arc, log_entry + log_weight)
                nodes[node := next(unused)] = _normalised(merged)
                arcs[word, node] = _log_sum(log_entries)
        found = {arc[1] for arc in arcs if arc != STOP} - seen
        seen |= found
        pending += found
    return {node: nodes[node] for node in sorted(seen)}


def _share_ends(nodes: dict[int, Arcs], leave: set[int]) -> dict[int, Arcs]:
    """Merge the nodes that have the same arcs, working back from the end."""
    first_with: dict[frozenset, int] = {}
    same = {node: node for node in nodes}
    for node in _postorder(nodes):
        if node not in leave:
            arcs = _renamed(nodes[node], same)
            same[node] = first_with.setdefault(frozenset((arc, round(value, 10)) for arc, value in arcs.items()), node)
    same = {node: START if twin == same[START] else twin for node, twin in same.items()}
    return {twin: _renamed(nodes[node], same) for node, twin in same.items() if node == twin}


def _after_words(nodes: dict[int, Arcs]) -> set[int]:
    return {target for arcs in nodes.values() for word, target in arcs if word != EMPTY}


def _postorder(nodes: dict[int, Arcs]) -> list[int]:
    """The nodes that can be reached, each after those that it leads to, loops aside."""
    order, seen, stack = [], {START}, [(START, iter(nodes[START]))]
    while stack:
        for arc in stack[-1][1]:
            if arc != STOP and arc[1] not in seen:
                seen.add(arc[1])
                stack.append((arc[1], iter(nodes[arc[1]])))
                break
        else:
            order.append(stack.pop()[0])
    return order


def _renamed(arcs: Arcs, names: Mapping[int, int]) -> Arcs:
    renamed: Arcs = {}
    for arc, log_weight in arcs.items():
        _accumulate(renamed, arc if arc == STOP else (arc[0], names[arc[1]]), log_weight)
    return renamed


def _accumulate(arcs: Arcs, arc: tuple[str, int], log_weight: float) -> None:
    arcs[arc] = _log_sum([arcs[arc], log_weight]) if arc in arcs else log_weight


def _normalised(arcs: Arcs) -> Arcs:
    log_total = _log_sum(list(arcs.values()))
    return {arc: log_weight - log_total for arc, log_weight in arcs.items()}


def _log_sum(log_values: list[float]) -> float:
    peak = max(log_values)
    return peak + math.log(sum(math.exp(value - peak) for value in log_values))
