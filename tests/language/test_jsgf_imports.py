import re

import pytest

from avsr_torch.language import jsgf_imports
from avsr_torch.language.grammar import Grammar, GrammarError
from tests.language.sentences import sentences

NUMBERS = "grammar com.acme.numbers;\npublic <digit> = <low> | two;\npublic <unused> = never;\n<low> = one;"


def read(folder, main, others=None):
    for name, text in ({"home.jsgf": main} | (others or {"numbers.gram": NUMBERS})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return Grammar.read(folder / "home.jsgf")


@pytest.mark.parametrize("file", ["numbers.gram", "numbers.jsgf", "com.acme.numbers.gram", "com/acme/numbers.gram"])
@pytest.mark.parametrize(
    "main",
    [
        "import <com.acme.numbers.digit>; public <a> = dial <digit>;",
        "import <com.acme.numbers.*>; public <a> = dial <numbers.digit>;",
        "import <com.acme.numbers.*>; import <com.acme.numbers.digit>; public <a> = <low> <digit>; <low> = dial;",
        "public <a> = dial <com.acme.numbers.digit>;",
    ],
)
def test_a_rule_is_imported_from_a_file_beside_the_grammar(tmp_path, main, file):
    assert sentences(read(tmp_path, main, {file: NUMBERS}), 3) == pytest.approx({"dial one": 0.5, "dial two": 0.5})


def test_a_grammar_s_own_rule_hides_an_imported_one(tmp_path):
    grammar = read(tmp_path, "import <numbers.*>; public <a> = <digit> <numbers.digit>; <digit> = nine;")
    assert set(sentences(grammar, 3)) == {"nine one", "nine two"}


def test_grammars_may_import_each_other(tmp_path):
    others = {"more.gram": "import <home.a>; public <b> = and <a>;"}
    grammar = read(tmp_path, "import <more.b>; public <a> = go [<b>];", others)
    assert sentences(grammar, 3) == pytest.approx({"go": 0.5, "go and go": 0.25})


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ("import <colours.*>;", "home.jsgf, line 1: the grammar colours is not found: put colours.gram or"),
        ("import <numbers.low>;", "numbers.gram has no public rule <low>"),
        ("import <numbers.*>;\npublic <a> = <low>;", "home.jsgf, line 2: the rule <low> is not defined"),
        ("import <numbers.unused>; public <a> = <digit>;", "the rule <digit> is not defined"),
        ("import <numbers.*>; import <twin.*>; public <a> = <digit>;", "<digit> is in both"),
        ("import <twice.*>;", "twice.jsgf could be the grammar twice"),
        ("import <numbers.*>; <a> = <digit>;", "home.jsgf: no rule is public"),
        ("import <broken.*>; public <a> = go;", "broken.gram, line 2: the rule <lost> is not defined"),
        ("import <left.*>; public <a> = <b>;", "left.gram, line 2: <b> of "),
        ("import <https://example.invalid/numbers.*>;", "never by a URL or a path"),
        ("import <../numbers.*>;", "never by a URL or a path"),
        ("public <a> = <file:numbers.digit>;", "never by a URL or a path"),
    ],
)
def test_a_fault_names_the_file_that_it_is_in(tmp_path, main, message):
    others = dict.fromkeys(["numbers.gram", "twin.gram", "twice.gram", "twice.jsgf"], NUMBERS)
    others |= {"broken.gram": "\npublic <b> = <lost>;", "left.gram": "\npublic <b> = <b> x | y;"}
    with pytest.raises(GrammarError, match=re.escape(message)):
        read(tmp_path, main, others)


def test_the_number_of_files_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(jsgf_imports, "MAX_GRAMMAR_FILES", 1)
    with pytest.raises(GrammarError, match="more files than the limit of 1"):
        read(tmp_path, "import <numbers.*>; public <a> = <digit>;")
