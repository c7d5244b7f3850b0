"""Graphs of units in context, against chains that are spelled out one by one."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from avsr_torch.decoding import Decoder
from avsr_torch.fusion import ProductHMM
from avsr_torch.hmm import Graph, log_likelihood, viterbi
from avsr_torch.language import Grammar, NGram, Pronunciation, Pronunciations, SubwordModels
from avsr_torch.language.subwords.tying import FIRST, LAST, Tying
from avsr_torch.recognition.fusion import Fusion
from avsr_torch.recognition.scoring import Scores
from avsr_torch.training.alignment import transcript_grammar
from avsr_torch.training.sequence import UnitLoss

# Words of one unit, homophones, a word that begins another, shared endings, and a weighted variant.
WORDS = Pronunciations(
    {
        "a": ["a", Pronunciation(("b", "a"), -0.7)],
        "ab": "a b",
        "abb": "a b",
        "abc": "a b c",
        "abca": "a b c a",
        "abcc": "a b c c",
        "cbc": "c b c",
        "c": "c",
    }
)
SILENCE = 4


def random_tying(seed):
    draw = np.random.default_rng(seed)
    return Tying.from_tables([*(draw.integers(0, 3, (5, 5, 4, 2)) for _ in range(4)), np.zeros((1, 1, 1, 3), int)])


@pytest.fixture(params=[0, 1])
def models(request):
    torch.manual_seed(request.param)
    words = SubwordModels.untied("abc", WORDS, states=2).with_tying(random_tying(request.param)).double()
    with torch.no_grad():
        words.units.transition_logits.normal_()
    return words


def readings(models, text, frames):
    """Each way to say the text that fits: its units, their places, and its log weight."""
    for ways in itertools.product(*map(models.speller, text)):
        room = (frames - 2 * sum(len(units) for units, _ in ways)) // 3
        for pauses in itertools.product(range(room + 1), repeat=len(text) + 1):
            if sum(pauses) <= room:
                said = [(SILENCE, 0)] * pauses[0]
                for (units, _), pause in zip(ways, pauses[1:], strict=True):
                    said += [(unit, FIRST * (n == 0) + LAST * (n == len(units) - 1)) for n, unit in enumerate(units)]
                    said += [(SILENCE, 0)] * pause
                yield said, sum(weight for _, weight in ways) + sum(pauses) * math.log(0.5)


def oracle(models, text, scores):
    terms = [scores.new_tensor(-math.inf)]
    for said, log_weight in readings(models, text, len(scores)):
        around, columns, rows = [SILENCE, *(unit for unit, _ in said), SILENCE], [], []
        for (unit, place), left, right in zip(said, around, around[2:], strict=False):
            size = models.units.sizes[unit]
            columns += models.tying.columns[models.tying.hmms[unit, left, right, place], :size].tolist()
            rows += [models.units.first_columns[unit] + state for state in range(size)]
        stay, advance, _ = models.log_transitions[rows].T
        states, closed = torch.arange(len(rows)), scores.new_full((len(rows) - 1,), -math.inf)
        ends = torch.cat([closed.new_zeros(1), closed]), torch.cat([closed, advance[-1:]])
        arcs = torch.cat([states, states[:-1]]), torch.cat([states, states[1:]]), torch.cat([stay, advance[:-1]])
        terms.append(log_likelihood(scores[None], Graph.from_arcs(*arcs, *ends, columns=columns))[0] + log_weight)
    return torch.stack(terms).logsumexp(0)


TEXTS = [["a"], ["c", "c", "a"], ["abc", "a"], ["abb", "cbc"], ["abca", "abcc"], ["a", "ab", "c"]]


def test_transcripts_and_their_gradients_are_those_of_all_their_readings(models):
    scores = torch.randn(len(TEXTS), 19, models.num_columns, dtype=torch.float64, requires_grad=True)
    leaves = scores, models.units.transition_logits
    expected = torch.stack([oracle(models, text, own) for text, own in zip(TEXTS, scores, strict=True)])
    gradients = torch.autograd.grad(expected.sum(), leaves)
    network = models.lexicon().expand_each(list(map(transcript_grammar, TEXTS)))
    for found in (
        log_likelihood(scores.gather(2, network.columns[:, None].expand(-1, 19, -1)), network.graph),
        Decoder(models.graphs()).log_likelihood(scores, TEXTS),
    ):
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found.sum(), leaves), gradients)


def test_a_grammar_sums_its_sentences_in_the_prefix_tree_and_expanded(models):
    grammar, scores = Grammar.from_phrases(TEXTS), torch.randn(1, 17, models.num_columns, dtype=torch.float64)
    expected = torch.stack([oracle(models, text, scores[0]) for text in TEXTS]).logsumexp(0) - math.log(len(TEXTS))
    assert_close(Decoder(models.graphs(), grammar).log_likelihood(scores)[0], expected)
    assert_close(log_likelihood(scores, models.lexicon().expand(grammar).graph)[0], expected)


@pytest.mark.parametrize("language", [Grammar.word_loop(set(WORDS) - {"abb"}), NGram.estimate([*TEXTS, ["abb"]])])
def test_the_beam_finds_the_words_and_the_score_of_the_exact_search(models, language):
    scores = 3 * torch.randn(8, 60, models.num_columns)
    exact, beam = (Decoder(models.graphs(), language, search=each).decode(scores) for each in ("exact", "beam"))
    assert [each[0].score for each in beam] == pytest.approx([each[0].score for each in exact], abs=1e-4)
    texts = [[each[0].text.replace("abb", "ab") for each in found] for found in (beam, exact)]  # homophones may tie
    assert texts[0] == texts[1]
    assert len({word.word for each in exact for word in each[0].words}) > 4
    if isinstance(language, Grammar):
        network = models.lexicon().expand(language)
        path = viterbi(scores.double(), network.graph)
        for own, (best,) in zip(network.segments(path.states, path.labels), exact, strict=True):
            spoken = [(language.vocabulary[word], *times) for word, *times in own if word < len(language.vocabulary)]
            assert spoken == [word[:3] for word in best.words]


def test_codes_hold_an_alignment_under_any_tying(models):
    scores, other = torch.randn(1, 50, models.num_columns, dtype=torch.float64), random_tying(5)
    (best,) = Decoder(models.graphs()).align(scores, [["c", "c", "abcc", "a"]])
    starts = np.isin(np.arange(50), [each.start for each in best.segments])
    codes = torch.from_numpy(models.tying.codes_of(best.columns, starts))
    assert models.tying.columns_of(codes).tolist() == best.columns.tolist()
    assert [unit for unit in models.tying.units_of(best.columns)[0] if unit != SILENCE][:6] == [2, 2, 0, 1, 2, 2]
    shared = models.tying.shared_with(other)
    for coarser in models.tying, other:
        assert shared.columns_under(coarser)[shared.columns_of(codes)].tolist() == coarser.columns_of(codes).tolist()


def test_a_product_without_lag_is_the_weighted_sum_and_with_lag_adds_paths(models):
    streams = {name: torch.randn(2, 25, models.num_columns, dtype=torch.float64) for name in "xy"}
    scores = Scores(streams, dict.fromkeys(streams, torch.ones(2, 25, dtype=torch.bool)), torch.tensor([25, 25]))

    def total(lag):
        fusion = Fusion(ProductHMM(dict.fromkeys("xy", models.units), {"x": 0.6, "y": 0.4}, lag))
        return Decoder(fusion.graphs(models)).log_likelihood(fusion(scores, models), TEXTS[1:3])

    assert_close(total(0), Decoder(models.graphs()).log_likelihood(0.6 * streams["x"] + 0.4 * streams["y"], TEXTS[1:3]))
    assert (total(1) > total(0) + 0.1).all()


def test_the_unit_loss_is_never_negative_and_falls_to_a_constant_on_the_truth(models):
    loss, lengths = UnitLoss(models.float().graphs(), TEXTS, 1.0), torch.full((len(TEXTS),), 30)
    scores = torch.randn(len(TEXTS), 30, models.num_columns)
    paths = torch.tensor(np.array([each.columns for each in Decoder(models.graphs()).align(scores, TEXTS)]))
    assert (loss(scores, TEXTS, lengths) > 1).all()
    sure = loss(60 * torch.nn.functional.one_hot(paths, models.num_columns).float(), TEXTS, lengths)
    assert sure.abs().max() < 0.01


def test_letters_spell_any_word_of_theirs_and_added_words_replace_that():
    words = SubwordModels.untied("dnot", None)
    assert words.missing(["don't", "to-do", "dot", "dog", "<unk>", "'"]) == ["dog", "<unk>", "'"]
    assert words.length("don't") == 12
    more = words.with_pronunciations(Pronunciations({"dog": "d o t", "don't": "d o n"}))
    assert (more.missing(["dog"]), more.length("don't"), words.length("don't")) == ([], 9, 12)


def test_an_estimated_n_gram_model_sums_to_one_after_any_history():
    lm = NGram.estimate([*TEXTS, "A, ab c!", ["c"]])
    words = [word for word in lm.vocabulary if word != lm.UNKNOWN]
    automaton = lm.automaton
    assert automaton.is_sound()
    for node in range(automaton.num_nodes):
        chances = []
        for word in automaton.numbers(words):
            at, log_weight = node, 0.0
            while (arc := lm._find_arc(at, word)) is None:
                at, log_weight = automaton.backoffs[at], log_weight + automaton.log_backoffs[at]
            chances.append(math.exp(log_weight + automaton.log_weights[arc]))
        assert sum(chances) + math.exp(automaton.log_final[node]) == pytest.approx(1)
    assert lm.log_probability("a ab c") > lm.log_probability("c ab a") + 2
