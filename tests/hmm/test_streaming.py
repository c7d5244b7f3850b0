import pickle

import pytest
import torch

from avsr_torch.hmm import Filter, FixedLagViterbi, Graph, forward, viterbi


@pytest.fixture
def loop():
    """Two words of two states, joined by a junction whose arcs are labelled."""
    torch.manual_seed(0)
    source, target = [0, 0, 1, 1, 2, 2, 3, 3, 4, 4], [0, 1, 1, 4, 2, 3, 3, 4, 0, 2]
    starts = torch.tensor([1.0, 0, 1, 0])
    return Graph.from_arcs(
        source, target, -torch.rand(10), starts.log(), (1 - starts).log(), num_junctions=1, labels=[-1] * 8 + [5, 6]
    )


@pytest.mark.parametrize("sizes", [1, 7, [0, 30, 0, 30]])
def test_filtering_does_not_depend_on_the_chunks(loop, sizes):
    scores, stream = torch.randn(2, 60, 4), Filter(loop)
    whole = forward(scores, loop)
    torch.testing.assert_close(torch.cat([stream.push(x) for x in scores.split(sizes, 1)], 1), whole.log_filtered.exp())
    torch.testing.assert_close(stream.log_likelihood.float(), whole.log_likelihood)


@pytest.mark.parametrize("sizes", [1, 7, [0, 30, 0, 30]])
def test_a_long_enough_lag_gives_the_best_path_again_and_again(loop, sizes):
    decoder = FixedLagViterbi(loop, lag=20)
    for batch in 2, 3:
        scores = 3 * torch.randn(batch, 60, 4)
        parts = [*map(decoder.push, scores.split(sizes, 1)), decoder.finish()]
        best = viterbi(scores, loop)
        assert parts[-1].states.shape == (batch, 20)
        assert torch.cat([part.states for part in parts], 1).equal(best.states)
        assert torch.cat([part.labels for part in parts], 1).equal(best.labels)


def test_no_lag_decides_by_the_best_path_so_far(loop):
    scores, decoder = torch.randn(1, 8, 4), FixedLagViterbi(loop, lag=0)
    open_ended = loop.with_weights(log_final=torch.zeros(4))
    for t in range(8):
        assert decoder.push(scores[:, t, None]).states == viterbi(scores[:, : t + 1], open_ended).states[:, -1]
    assert decoder.finish().states.shape == decoder.finish().states.shape == (1, 0)


def test_memory_and_precision_do_not_change_as_the_stream_goes_on(loop):
    chunk, streams = torch.randn(1, 20, 4) - 1e4, (Filter(loop), FixedLagViterbi(loop, lag=5))
    sizes, outputs = [], []
    for _ in range(30):
        outputs.append(streams[0].push(chunk))
        streams[1].push(chunk)
        sizes.append(len(pickle.dumps(streams)))
    assert sizes[-1] < sizes[1] + 50  # storage keys vary by a few bytes
    torch.testing.assert_close(outputs[-1], outputs[3], atol=1e-3, rtol=0)
