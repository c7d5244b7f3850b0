from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from avsr_torch.data.corpora import Utterance
from avsr_torch.data.media import Clip
from avsr_torch.errors import InputError
from avsr_torch.evaluation.experiments.protocols import Fold, GivenSplits, HeldOutSpeakers, JackKnife, PerSpeaker

PROTOCOLS = [GivenSplits(), PerSpeaker(), PerSpeaker(repetitions=5), JackKnife(), HeldOutSpeakers()]


@pytest.fixture
def clips(tmp_path):
    """Three speakers say two words ten times."""
    made = []
    for speaker, word, repetition in product("abc", ("yes", "no"), range(10)):
        (path := tmp_path / f"{speaker}-{word}-{repetition}").write_text(path.name)
        made.append(Utterance(Clip(path), word, speaker, path.name))
    return made


def tally(utterances):
    return Counter((each.speaker, each.text) for each in utterances)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_clip_is_on_two_sides_even_under_another_name(protocol, clips, tmp_path):
    (copy := tmp_path / "copy").write_bytes(clips[0].clip.path.read_bytes())
    folds = protocol(Fold([*clips, replace(clips[0], clip=Clip(copy)), clips[1]]), 0)
    for fold in folds:
        contents = [each.clip.path.read_text() for each in (*fold.train, *fold.dev, *fold.test)]
        assert fold.train and fold.test and len(contents) == len(set(contents))
    tested = [each for fold in folds for each in fold.test]
    assert len(tested) == len(set(tested))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_seed_deals_the_clips_and_the_order_of_the_rows_does_not(protocol, clips):
    assert protocol(Fold(clips), 0) == protocol(Fold(clips[::-1]), 0) != protocol(Fold(clips), 1)


def test_each_speaker_trains_on_six_repetitions_of_each_word_and_tests_on_four(clips):
    folds = PerSpeaker(0.6, 10)(Fold(clips[:25], clips[25:30], clips[30:]), 0)
    assert [fold.name for fold in folds] == ["a", "b", "c"]
    for fold in folds:
        assert tally(fold.train) == {(fold.name, "yes"): 6, (fold.name, "no"): 6}
        assert tally(fold.test) == {(fold.name, "yes"): 4, (fold.name, "no"): 4}


def test_more_repetitions_make_more_models_and_unrepeated_sentences_split_as_one_group(clips):
    assert [(len(f.train), len(f.test)) for f in PerSpeaker(0.6, 5)(Fold(clips[:20]), 0)] == [(6, 4), (6, 4)]
    sentences = [replace(each, text=f"word {number}") for number, each in enumerate(clips[:20])]
    assert [(len(f.train), len(f.test)) for f in PerSpeaker(0.6, 5)(Fold(sentences), 0)] == [(12, 8)]


def test_the_jack_knife_trains_on_three_fifths_tunes_on_one_and_tests_every_clip(clips):
    folds = JackKnife()(Fold(clips), 0)
    assert {each for fold in folds for each in fold.test} == set(clips)
    for fold in folds:
        assert [set(tally(part).values()) for part in (fold.train, fold.dev, fold.test)] == [{6}, {2}, {2}]


def test_a_held_out_speaker_is_never_trained_on(clips):
    folds = HeldOutSpeakers(2)(Fold(clips), 0)
    sides = [[{each.speaker for each in part} for part in (fold.train, fold.test)] for fold in folds]
    assert sides == [[{"b"}, {"a", "c"}], [{"a", "c"}, {"b"}]]
    with pytest.raises(InputError, match="two speakers or more"):
        HeldOutSpeakers()(Fold(clips[:20]), 0)
    with pytest.raises(InputError, match="needs each clip's speaker"):
        HeldOutSpeakers()(Fold([*clips[1:], replace(clips[0], speaker=None)]), 0)


def test_sealing_drops_whatever_overlaps_a_test_clip(clips):
    def part(start, end):
        return replace(clips[0], clip=Clip(clips[0].clip.path, start, end))

    fold = Fold([part(0, 1), part(0.5, 1.5), part(None, None), clips[1]], [part(1.9, None), part(2, 3)], [part(1, 2)])
    assert fold.without_test_overlap() == Fold([part(0, 1), clips[1]], [part(2, 3)], [part(1, 2)])
    with pytest.raises(InputError, match="every training clip is also a test clip"):
        Fold(clips, [], clips).without_test_overlap()
