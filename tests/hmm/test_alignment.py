import pytest
import torch

from avsr_torch.hmm import Graph, Span, align, minimum_frames, topologies


def test_spans_and_durations_follow_the_evidence():
    scores = 5 * torch.eye(3)[torch.tensor([[2, 2, 0, 1, 1, 1], [1, 0, 0, 0, 0, 0]])]
    scores[1, 4:] = torch.nan
    found = align(scores, topologies.chain([[2, 0, 1], [1, 0, -1]], [3, 2]), [6, 4])
    assert found.durations.tolist() == [[2, 1, 3], [1, 3, 0]]
    assert found.columns.tolist() == [[2, 2, 0, 1, 1, 1], [1, 0, 0, 0, -1, -1]]
    assert found.spans() == [
        [Span(0, 2, 0, 2), Span(1, 0, 2, 3), Span(2, 1, 3, 6)],
        [Span(0, 1, 0, 1), Span(1, 0, 1, 4)],
    ]


def test_a_short_sequence_is_named_with_both_lengths():
    graph = topologies.ctc([[1, 2, 1], [1, 1, 1]])
    with pytest.raises(ValueError, match=r"align: b.wav has 4 frames, but its graph needs at least 5$"):
        align(torch.zeros(2, 4, 3), graph, names=["a.wav", "b.wav"])


@pytest.mark.parametrize(("value", "cause"), [(torch.nan, "NaN"), (-torch.inf, "no path of that length")])
def test_other_failures_are_not_blamed_on_the_length(value, cause):
    with pytest.raises(ValueError, match=f"sequence 0 .*{cause}"):
        align(torch.full((1, 4, 2), value), topologies.chain([0, 1]))


def test_minimum_frames_counts_states_but_no_junctions_or_forbidden_arcs():
    weights, ends = torch.tensor([0, 0, 0, -torch.inf]), torch.eye(3).log()
    graph = Graph.from_arcs([0, 3, 1, 0], [3, 1, 2, 2], weights, ends[0], ends[2], num_junctions=1)
    assert minimum_frames(graph) == 3
    assert minimum_frames(graph.with_weights(log_initial=ends[2], log_final=ends[0])) == torch.inf
    assert minimum_frames(topologies.chain(torch.zeros(2, 5).long(), [5, 2], torch.zeros(3))).tolist() == [3, 2]
