import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsr_torch.language.grammar import Grammar, GrammarError
from avsr_torch.language.grammar_files import MAX_FILE_BYTES
from tests.language.sentences import sentences


def phrases(*texts):
    return Grammar.from_phrases(text.split() for text in texts)


@settings(max_examples=100)
@given(st.lists(st.lists(st.sampled_from("abc"), max_size=4), min_size=1, max_size=12).filter(any))
def test_distinct_phrases_are_equally_likely_and_share_their_prefixes(listed):
    grammar = Grammar.from_phrases(listed)
    distinct = {" ".join(phrase) for phrase in listed}
    assert sentences(grammar, 5) == pytest.approx(dict.fromkeys(distinct, 1 / len(distinct)))
    assert len({(arc.source, arc.word) for arc in grammar.arcs}) == len(grammar.arcs)
    assert grammar == Grammar.from_phrases(reversed(listed))


def test_phrases_share_their_ends():
    grammar = phrases("turn on the light", "turn off the light", "dim the light")
    assert sorted(arc.word for arc in grammar.arcs) == ["dim", "light", "off", "on", "the", "turn"]


def test_a_word_loop_takes_one_word_or_more():
    grammar = Grammar.word_loop(["b", "a", "b"])
    assert grammar.vocabulary == ("a", "b")
    pairs = dict.fromkeys(["a a", "a b", "b a", "b b"], 1 / 16)
    assert sentences(grammar, 2) == pytest.approx({"a": 1 / 4, "b": 1 / 4, **pairs})


def test_a_word_loop_is_linear_in_its_words():
    grammar = Grammar.word_loop(f"w{index}" for index in range(2000))
    assert (grammar.num_nodes, len(grammar.arcs)) == (2, 4000)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("lights on", None),
        ("lights up", "the word 'up' is not in the grammar"),
        ("on", "word 1 is 'on', where the grammar expects 'lights' or 'stop'"),
        ("stop stop", "word 2 is 'stop', where the grammar expects the end"),
        ("lights on on", "word 3 is 'on', where the grammar expects 'now' or the end"),
        ("lights", "the sentence ends where the grammar expects 'off' or 'on'"),
    ],
)
def test_a_refusal_gives_the_word_and_what_was_expected(text, reason):
    grammar = phrases("lights on", "lights on now", "lights off", "stop")
    assert grammar.refusal(text.split()) == reason
    assert grammar.accepts(text.split()) == (reason is None)


def test_a_refusal_shortens_a_long_list():
    assert Grammar.word_loop(list("abcdefgh")).refusal([]).endswith("'d', 'e' or one of 3 other words")


@pytest.mark.parametrize(
    ("listed", "cause"),
    [(["lights on"], "got the string"), ([["lights on"]], "without spaces"), ([], "no sentence"), ([[]], "no words")],
)
def test_unusable_phrases_are_refused(listed, cause):
    with pytest.raises(GrammarError, match=cause):
        Grammar.from_phrases(listed)


def test_a_list_file_is_normalised_like_a_transcript(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("\ufeff# commands\r\nLights ON!\r\n\r\n  Arrêt \r\nnull".encode())
    assert Grammar.read(path) == phrases("lights on", "arrêt", "null")


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff#JSGF V1.0;\r\ngrammar g;\r\npublic <a> = arrêt | go;\r\n".encode(),
        "// no header\rpublic <a> = arrêt | go;".encode(),
        "#JSGF V1.0 ISO8859-1 fr;\ngrammar g;\npublic <a> = arrêt | go;".encode("latin-1"),
    ],
)
def test_jsgf_is_recognised_under_any_file_name(tmp_path, content):
    (path := tmp_path / "grammar.txt").write_bytes(content)
    assert sentences(Grammar.read(path), 2) == pytest.approx({"arrêt": 0.5, "go": 0.5})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"# nothing yet", "no sentence"),
        (b"go\narr\xeat", "line 2: this is not UTF-8"),
        (b"#JSGF V1.0 runes;", "line 1: can't be read as runes"),
        (b"go\nyes | no", "line 2: expected one word or phrase"),
        ("go".encode("utf-16-le"), "line 1: this is not UTF-8"),
        pytest.param(b" " * (MAX_FILE_BYTES + 1), "larger than the limit", id="large"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "words.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(GrammarError, match=rf"words\.txt.*{cause}"):
        Grammar.read(path)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["arrêt\r\n-5\r\n", "#JSGF V1.0 UTF-8;\r\npublic <a> = arrêt | -5;"])
def test_a_grammar_may_be_utf_16_with_a_byte_order_mark(tmp_path, text, encoding):
    (path := tmp_path / "grammar.txt").write_bytes(f"\ufeff{text}".encode(encoding))
    assert sentences(Grammar.read(path), 2) == pytest.approx({"arrêt": 0.5, "-5": 0.5})


def test_a_grammar_survives_strict_json():
    grammar = Grammar.from_jsgf("public <a> = /1/ one+ | /7/ two [three];")
    assert Grammar.from_dict(json.loads(json.dumps(grammar.to_dict(), allow_nan=False))) == grammar


@pytest.mark.parametrize(
    "damage",
    [
        {"num_nodes": 3},
        {"num_nodes": 2.0},
        {"arcs": []},
        {"arcs": None},
        {"arcs": [[0, 1, "a"]]},
        {"arcs": [[0, 2, "a", 0]]},
        {"arcs": [[-1, 1, "a", 0]]},
        {"arcs": [[0, 1, "", 0]]},
        {"arcs": [[0, 1, ["a"], 0]]},
        {"arcs": [[0, 1, "a", math.nan]]},
        {"arcs": [[0, 1, "a", 10**400]]},
        {"log_final": [None, None]},
        {"log_final": [None, "0"]},
        {"log_final": [None, math.inf]},
    ],
)
def test_a_damaged_saved_grammar_is_refused(damage):
    with pytest.raises(GrammarError):
        Grammar.from_dict(phrases("a").to_dict() | damage)


def test_grid_has_a_node_for_each_slot_and_allows_its_transcripts(real_data):
    grammar = Grammar.read(real_data / "grid" / "grid.jsgf")
    assert (grammar.num_nodes, len(grammar.arcs)) == (7, 51)
    rows = (real_data / "grid" / "train.csv").read_text().splitlines()[1:]
    assert sum(grammar.accepts(row.split(",")[1].split()) for row in rows) == 700
