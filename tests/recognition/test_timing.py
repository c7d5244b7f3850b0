from avsr_torch.language import Segment
from avsr_torch.recognition.timing import spoken_frames

SILENCE = [9]


def test_a_word_gives_back_the_pauses_that_its_outer_states_hold():
    states = SILENCE * 5 + [0] * 20 + [1] * 30 + [2] * 25 + SILENCE * 5
    assert spoken_frames([Segment(0, 5, 80)], states) == [Segment(0, 19, 59)]


def test_words_with_no_pause_between_them_meet():
    states = [0, 1] + [2] * 20 + SILENCE * 3 + [3] * 20 + [4, 5]
    assert spoken_frames([Segment(0, 0, 22), Segment(1, 25, 47)], states) == [Segment(0, 0, 22), Segment(1, 22, 47)]


def test_a_word_of_one_or_two_states_keeps_its_frames():
    assert spoken_frames([Segment(0, 0, 40)], [0] * 20 + [1] * 20) == [Segment(0, 0, 40)]
