import copy
import math
from itertools import product

import pytest
import torch
from torch import nn

from avsr_torch.fusion import ProductHMM, WeightedProduct
from avsr_torch.hmm import Graph, log_likelihood, viterbi
from avsr_torch.language import Grammar, Lexicon, WordModels
from avsr_torch.language.lexicon import SILENCE

WEIGHTS = {"audio": 0.7, "video": 0.3}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def words(silence=0, **states):
    models = WordModels(states, silence)
    nn.init.normal_(models.transition_logits)
    return models


def random_scores(models, frames=20, batch=3):
    return {name: 3 * torch.randn(batch, frames, each.num_columns) for name, each in models.items()}


def along(states, size):
    """Scores `[1, T, size]` that favour one column a frame."""
    return 10.0 * (nn.functional.one_hot(torch.tensor([states]), size) - 1)


def pairs_of(model):
    return sorted(map(tuple, model.columns.tolist()))


def counts_of(model, scores, word):
    total = log_likelihood(model(scores), model.graphs()[word]).sum()
    return torch.autograd.grad(total, model.coupling)[0], float(total.detach())


@pytest.mark.parametrize("weights", [WEIGHTS, {"audio": 1.0, "video": 0.0}, {"a": 0.5, "b": 1.2, "c": 0.1}])
def test_a_words_viterbi_score_is_the_weighted_sum_of_the_streams_own(weights):
    models = {name: words(yes=5 - index, no=2 + index) for index, name in enumerate(weights)}
    model, scores = ProductHMM(models, weights), random_scores(models)
    for word, graph in model.graphs().items():
        own = sum(weights[name] * viterbi(scores[name], each.graphs()[word]).score for name, each in models.items())
        torch.testing.assert_close(viterbi(model(scores), graph).score, own)


def test_lag_zero_is_the_synchronous_model_over_a_whole_grammar():
    shared = words(3, yes=5, no=3)
    models, grammar = dict.fromkeys(WEIGHTS, shared), Grammar.word_loop(["yes", "no"])
    model, scores = ProductHMM(models, WEIGHTS, max_lag=0), random_scores(models, 40)
    found = model(scores), Lexicon(model.graphs()).expand(grammar).graph
    expected = WeightedProduct(WEIGHTS)(scores), shared.lexicon().expand(grammar).graph
    torch.testing.assert_close(log_likelihood(*found), log_likelihood(*expected))
    assert torch.equal(viterbi(*found).states, viterbi(*expected).states)


def test_the_likelihood_sums_every_pair_of_paths_through_plain_graphs_of_any_topology():
    sizes, frames = {"audio": 3, "video": 2}, 4
    dense = {name: (torch.randn(size, size), torch.randn(size), torch.randn(size)) for name, size in sizes.items()}
    dense["audio"][0][2, 0] = -math.inf
    scores = {name: torch.randn(1, frames, size) for name, size in sizes.items()}
    expected = 0.0
    for name, (arcs, initial, final) in dense.items():
        paths = torch.tensor(list(product(range(sizes[name]), repeat=frames)))
        own = initial[paths[:, 0]] + arcs[paths[:, :-1], paths[:, 1:]].sum(1) + final[paths[:, -1]]
        expected += (WEIGHTS[name] * (own + scores[name][0, range(frames), paths].sum(1))).logsumexp(0)
    model = ProductHMM({name: {"word": Graph.from_dense(*each)} for name, each in dense.items()}, WEIGHTS)
    torch.testing.assert_close(log_likelihood(model(scores), model.graphs()["word"])[0], expected)


def test_the_lag_is_bounded_in_states_of_the_finest_stream():
    same = ProductHMM(dict.fromkeys(WEIGHTS, words(word=6)), WEIGHTS, max_lag=2)
    assert pairs_of(same) == [(a, v) for a in range(6) for v in range(6) if abs(a - v) <= 2]
    coarse = {"audio": words(word=6), "video": words(word=3)}
    assert pairs_of(ProductHMM(coarse, WEIGHTS, max_lag=0)) == [(a, a // 2) for a in range(6)]
    assert pairs_of(ProductHMM(coarse, WEIGHTS, max_lag=1)) == sorted(
        {(a, near // 2) for a in range(6) for near in range(6) if abs(a - near) <= 1}
    )


def test_either_stream_may_be_silent_alone_at_the_ends_of_a_word():
    models = dict.fromkeys(WEIGHTS, words(2, word=3))
    audio, video = [4, 4, 0, 1, 2, 2, 2], [0, 0, 1, 2, 2, 3, 3]  # silence has columns 3 and 4
    scores = {"audio": along(audio, 5), "video": along(video, 5)}
    model = ProductHMM(models, WEIGHTS, silence=SILENCE)
    path = viterbi(model(scores), model.graphs()["word"]).states[0]
    assert model.columns[path].T.tolist() == [audio, video]
    assert (model.columns[model.word_columns("word")] < 3).any(1).all()
    without = ProductHMM(models, WEIGHTS)
    assert (without.columns[without.word_columns("word")] < 3).all()


def test_gradients_reach_the_scores_the_transitions_and_the_coupling():
    models = {"audio": words(1, word=3), "video": words(1, word=2)}
    model = ProductHMM(models, WEIGHTS, silence=SILENCE).double()
    scores = {name: each.double().requires_grad_() for name, each in random_scores(models, 5, 1).items()}

    def total(*_):
        return log_likelihood(model(scores), model.graphs()["word"])

    leaves = *scores.values(), *model.parameters()
    assert len(leaves) == 5
    assert torch.autograd.gradcheck(total, leaves, fast_mode=True)


def late_video_model():
    """The lips are always one state behind."""
    model = ProductHMM(dict.fromkeys(WEIGHTS, words(seen=4, unseen=4)), WEIGHTS)
    audio = [0, 0, 1, 1, 2, 2, 3, 3, 3, 3]
    return model, {"audio": 5 * along(audio, 8), "video": 5 * along([0, 0, *audio[:-2]], 8)}


def test_updates_learn_which_stream_leads():
    model, scores = late_video_model()
    totals = []
    for _ in range(3):
        counts, total = counts_of(model, scores, "seen")
        model.update(20 * counts)
        totals.append(total)
    assert totals[2] >= totals[1] - 1e-4
    graph, reversed_roles = model.graphs()["seen"], {"audio": scores["video"], "video": scores["audio"]}
    assert log_likelihood(model(scores), graph) > log_likelihood(model(reversed_roles), graph) + 5
    for graph in model.graphs().values():
        leaving = graph.log_final.exp().index_add(0, graph.source, graph.log_weights.exp())
        torch.testing.assert_close(leaving, torch.ones_like(leaving))


def test_pruning_keeps_the_pairs_in_use_and_the_synchronous_ones_and_survives_loading():
    model, scores = late_video_model()
    loaded, before = copy.deepcopy(model), viterbi(model(scores), model.graphs()["seen"]).score
    model.prune(counts_of(model, scores, "seen")[0])
    assert pairs_of(model) == sorted([*((state, state) for state in range(8)), (1, 0), (2, 1), (3, 2)])
    loaded.load_state_dict(model.state_dict())
    for each in model, loaded, model.reweighted():
        assert pairs_of(each) == pairs_of(model)
        torch.testing.assert_close(viterbi(each(scores), each.graphs()["seen"]).score, before)


class Gate(nn.Module):
    streams = ("video", "audio")

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.rand(3, 20, 2))

    def forward(self, scores, valid):
        return self.weights


@pytest.mark.parametrize("tracked", [False, True])
def test_a_weighting_touches_only_emissions_and_invalid_frames_give_no_evidence(tracked):
    models = {"audio": words(word=4), "video": words(word=3)}
    fixed, scores, valid = ProductHMM(models, WEIGHTS), random_scores(models), {"video": torch.rand(3, 20) > 0.3}
    gated = fixed.reweighted(weighting=Gate())
    torch.testing.assert_close(gated.graphs()["word"].log_weights, fixed.graphs()["word"].log_weights)
    gated.weighting.weights.data[0, 0, 1] = 0
    video, audio = gated.weighting.weights.detach().split(1, 2)
    heard = audio * scores["audio"][..., fixed.columns[:, 0]]
    expected = heard + video * valid["video"][..., None] * scores["video"][..., fixed.columns[:, 1]]
    scores["video"][~valid["video"]], scores["audio"][0, 0] = math.nan, -math.inf
    with torch.set_grad_enabled(tracked):
        found = gated(scores, valid)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(gated({"audio": scores["audio"]}), heard)
        columns = torch.tensor([[0, 3], [5, 5], [2, 1]])
        torch.testing.assert_close(gated(scores, valid, columns), found.gather(2, columns[:, None].expand(3, 20, 2)))
    if tracked:
        assert torch.autograd.grad(found.sum(), gated.weighting.weights)[0].isfinite().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": {"audio": 1.0}}, "a weight of at least 0 for each"),
        ({"max_lag": -1}, "max_lag"),
        ({"silence": "hush"}, "hush"),
        ({"models": {"audio": words(yes=2), "video": words(no=2)}}, "the same words"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        ProductHMM(**{"models": dict.fromkeys(WEIGHTS, words(yes=2)), "weights": WEIGHTS, **changes})


def test_scores_that_do_not_fit_are_refused():
    model = ProductHMM(dict.fromkeys(WEIGHTS, words(yes=4)), WEIGHTS)
    with pytest.raises(ValueError, match="at least 4 columns"):
        model({"audio": torch.zeros(1, 5, 3)})
    with pytest.raises(ValueError, match="one B and T"):
        model({"audio": torch.zeros(1, 5, 4), "video": torch.zeros(1, 6, 4)})
