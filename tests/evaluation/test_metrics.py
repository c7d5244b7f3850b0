from itertools import product

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avsr_torch.evaluation.metrics import confusions, error_counts, holm, paired_test, summarise

WORDS = st.sampled_from("abc")


@given(st.lists(WORDS, min_size=1, max_size=6).map(" ".join), st.lists(WORDS, max_size=6).map(" ".join))
def test_counts_agree_with_jiwer(said, heard):
    expected = jiwer.process_words(said, heard)
    assert error_counts([said], [heard])[0, 1:].tolist() == [
        expected.substitutions,
        expected.deletions,
        expected.insertions,
    ]


def test_confusions_name_both_words_or_the_missing_side():
    found = confusions(["a b c", "a b c", "a", "a b"], ["a x c", "a x c", "a y", "a"])
    assert found == {("b", "x"): 2, ("", "y"): 1, ("b", ""): 1}


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=8))
def test_the_paired_test_equals_trying_every_sign(differences):
    differences = np.array(differences)
    totals = np.array([abs(differences @ signs) for signs in product((-1, 1), repeat=len(differences))])
    expected = (totals >= abs(differences.sum())).mean()
    assert paired_test(differences + 3, np.full(len(differences), 3)) == pytest.approx(expected)


def test_holm_multiplies_each_p_by_the_tests_that_are_left():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_interval_is_the_binomial_one_for_single_words_and_wider_where_errors_cluster():
    single = summarise(np.array([[1, 1, 0, 0]] * 200 + [[1, 0, 0, 0]] * 800))
    assert single["confidence_interval"] == pytest.approx([0.2 - 0.0248, 0.2 + 0.0248], abs=0.003)
    clustered = summarise(np.array([[10, 10, 0, 0]] * 20 + [[10, 0, 0, 0]] * 80))
    assert clustered["confidence_interval"] == pytest.approx([0.2 - 0.078, 0.2 + 0.078], abs=0.012)


@pytest.mark.parametrize(("errors", "interval"), [(0, [0, 0.3085]), (1, [0.6915, 1])])
def test_a_perfect_or_hopeless_result_is_still_uncertain(errors, interval):
    assert summarise(np.array([[1, errors, 0, 0]] * 10))["confidence_interval"] == pytest.approx(interval, abs=1e-4)
