import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from avsr_torch.hmm import Graph, log_likelihood, viterbi
from avsr_torch.language import Grammar, GrammarError, Lexicon, WordModels


def models(states, **options):
    torch.manual_seed(0)
    words = WordModels(states, **options).double()
    words.transition_logits.data.normal_()
    return words


def by_segmentation(words, sentence, scores):
    """A sentence's log-likelihood, summed over all ways to divide the frames among its words."""
    graphs = {word: words.lexicon().expand(Grammar.from_phrases([[word]])).graph for word in set(sentence)}
    terms = [torch.tensor(-math.inf, dtype=torch.float64)]
    for cuts in itertools.combinations(range(1, scores.shape[1]), len(sentence) - 1):
        pieces = scores.tensor_split(cuts, 1)
        terms.append(sum(log_likelihood(piece, graphs[word])[0] for word, piece in zip(sentence, pieces, strict=True)))
    return torch.stack(terms).logsumexp(0)


def test_a_word_is_a_chain_that_stays_advances_skips_and_leaves():
    words = models({"a": 3}, silence_states=0)
    stay, advance, skip = words.log_transitions.T
    graph = words.lexicon().expand(Grammar.from_phrases([["a"]])).graph
    three_frames = torch.stack([advance[0] + advance[1], stay[0] + skip[0], skip[0] + stay[2]]).logsumexp(0)
    found = log_likelihood(torch.zeros(3, 3, 3, dtype=torch.float64), graph, torch.tensor([1, 2, 3]))
    assert_close(found, torch.stack([torch.tensor(-math.inf), skip[0], three_frames]) + advance[2])


def test_a_grammar_sums_its_sentences_by_their_probabilities():
    words, scores = models({"a": 1, "b": 2}, silence_states=0), torch.randn(1, 4, 3, dtype=torch.float64)
    grammar = Grammar.from_jsgf("public <s> = (/3/ a | /1/ b) [a];")
    chances = {("a",): 3 / 8, ("b",): 1 / 8, ("a", "a"): 3 / 8, ("b", "a"): 1 / 8}
    terms = [by_segmentation(words, each, scores) + math.log(p) - 0.5 * len(each) for each, p in chances.items()]
    graph = words.lexicon().expand(grammar, word_penalty=0.5).graph
    assert_close(log_likelihood(scores, graph)[0], torch.stack(terms).logsumexp(0))


def test_one_graph_per_sequence_equals_each_alone_in_value_and_gradient():
    words, scores = models({"a": 2, "b": 4}), torch.randn(2, 9, 9, dtype=torch.float64)
    grammars = [Grammar.from_phrases([["a"]]), Grammar.from_phrases([["b", "a", "a"]])]
    network = words.lexicon().expand_each(grammars)
    together = log_likelihood(scores.gather(2, network.columns[:, None].expand(-1, 9, -1)), network.graph)
    alone = torch.cat(
        [log_likelihood(row[None], words.lexicon().expand(g).graph) for row, g in zip(scores, grammars, strict=True)]
    )
    assert_close(together, alone)
    assert_close(*(torch.autograd.grad(each.sum(), words.transition_logits) for each in (together, alone)))


def test_segments_separate_a_repeated_word_and_find_the_pauses():
    words = WordModels({"a": 2, "b": 2}, silence_states=1)
    columns = torch.tensor([4, 4, 0, 1, 0, 1, 1, 4, 2, 3])
    network = words.lexicon().expand(Grammar.word_loop(["a", "b"]))
    path = viterbi(50.0 * torch.nn.functional.one_hot(columns)[None], network.graph)
    assert network.segments(path.states, path.labels) == [[(2, 0, 2), (0, 2, 4), (0, 4, 7), (2, 7, 8), (1, 8, 10)]]


def test_a_word_loop_has_arcs_in_proportion_to_its_words():
    def arcs(count):
        vocabulary = [f"w{index}" for index in range(count)]
        return WordModels(dict.fromkeys(vocabulary, 3)).lexicon().expand(Grammar.word_loop(vocabulary)).graph.num_arcs

    assert arcs(200) <= 10 * arcs(20)


def test_any_graph_can_be_a_word_even_one_with_a_junction():
    weights = torch.tensor([0.5, 0.25], dtype=torch.float64).log()
    ends = torch.tensor([[0.0, -math.inf], [-math.inf, 0.0]], dtype=torch.float64)
    word = Graph.from_arcs(torch.tensor([0, 2]), torch.tensor([2, 1]), weights, ends[0], ends[1], num_junctions=1)
    graph = Lexicon({"a": word}).expand(Grammar.from_phrases([["a", "a"]])).graph
    assert float(log_likelihood(torch.zeros(1, 4, 2, dtype=torch.float64), graph)) == pytest.approx(2 * math.log(0.125))


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize("states", [1, 2, 5, 16])
def test_shortest_is_the_least_length_that_has_a_path(states, skips):
    words = WordModels({"a": states, "b": 3}, skips=skips)
    frames, graph = words.shortest(["a", "b"]), words.lexicon().expand(Grammar.from_phrases([["a", "b"]])).graph
    found = log_likelihood(torch.zeros(2, frames, words.num_columns), graph, torch.tensor([frames - 1, frames]))
    assert found.isfinite().tolist() == [False, True]


def test_a_word_with_no_model_is_named():
    with pytest.raises(GrammarError, match="'c'"):
        WordModels({"a": 2}).lexicon().expand(Grammar.word_loop(["a", "c"]))
