"""Sentence probabilities by brute force."""

import math
from collections import Counter


def sentences(grammar, longest):
    """Every sentence of up to `longest` words, with its probability summed over all paths."""
    found, paths = Counter(), Counter({((), 0): 1.0})
    for _ in range(longest + 1):
        longer = Counter()
        for (words, node), probability in paths.items():
            if grammar.log_final[node] > -math.inf:
                found[" ".join(words)] += probability * math.exp(grammar.log_final[node])
            for arc in grammar.arcs:
                if arc.source == node:
                    longer[(*words, arc.word), arc.target] += probability * math.exp(arc.log_weight)
        paths = longer
    return dict(found)
