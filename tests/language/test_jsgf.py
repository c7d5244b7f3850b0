import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avsr_torch.language import grammar_network
from avsr_torch.language.grammar import Grammar, GrammarError
from avsr_torch.language.jsgf import MAX_NESTING
from tests.language.sentences import sentences

LONGEST = 4


def read(rules):
    """The rules begin on line 3."""
    return Grammar.from_jsgf("#JSGF V1.0 UTF-8 en;\ngrammar com.example.home;\n" + rules, "home.jsgf")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("public <a> = x y | z;", {"x y": 1 / 2, "z": 1 / 2}),
        ("public <a> = x (y | z);", {"x y": 1 / 2, "x z": 1 / 2}),
        ("public <a> = [x] y;", {"x y": 1 / 2, "y": 1 / 2}),
        ("public <a> = x y*;", {"x": 1 / 2, "x y": 1 / 4}),
        ("public <a> = x+;", {"x": 1 / 2, "x x": 1 / 4}),
        ('public <a> = "x y"+;', {"x y": 1 / 2}),
        ("public <a> = /6/ x | / 1.5f / y |/.25e1/z | /0/ w;", {"x": 0.6, "y": 0.15, "z": 0.25}),
        ("public <a> = /1e308/ x | /1e308/ y;", {"x": 1 / 2, "y": 1 / 2}),
        ("public <a> = x; public <b> = y; <unused> = z;", {"x": 1 / 2, "y": 1 / 2}),
        ("public <a> = <home.b> <com.example.home.b>; <b> = x;", {"x x": 1}),
        ("public <a> = <A> <$1+é>; <A> = x; <$1+é> = y;", {"x y": 1}),
        (r'public <a> = "New  York" | "say \"x;\"";', {"new york": 1 / 2, "say x": 1 / 2}),
        ("public <a> = Ça, va ?;", {"ça va": 1}),
        ("public <a> = x {one} {a \\} | ; //\n b} (y {\\\\}){};", {"x y": 1}),
        ("/** @example z */ public <a> = x// z;\n /* | z\n */ y/**/;", {"x y": 1}),
        ("public <a> = public grammar | import;", {"public grammar": 1 / 2, "import": 1 / 2}),
        ("public <a> = x <NULL> | <NULL> | y <VOID> z;", {"x": 1 / 2, "": 1 / 2}),
        ("public <a> = x [<VOID>] <VOID>*;", {"x": 1}),
        ("public <a> = x <a> | y;", {"y": 1 / 2, "x y": 1 / 4}),
        ("public <a> = x [<a> {again}];", {"x": 1 / 2, "x x": 1 / 4}),
        ("public <s> = <a> z; <a> = x <b> | <NULL>; <b> = <a>;", {"z": 1 / 2, "x z": 1 / 4}),
        ("public <a> = /1e30/ <a> | /1/ x;", {"x": 1}),
        ("public <a> = ([x])* y;", {"y": 2 / 3, "x y": 2 / 9}),
    ],
)
def test_each_construct_gives_its_sentences_of_up_to_two_words(rules, expected):
    assert sentences(read(rules), 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("import <other.*>;\npublic <a> = x;", "line 3: only a grammar in a file can import other"),
        ("public <a> = x;\n<b> = [<c>];", "line 4: the rule <c> is not defined"),
        ("public <a> = <other.b>; <b> = x;", "line 3: the rule <other.b> is not defined"),
        ("public <a> = x;\n<a> = y;", "line 4: the rule <a> is already defined"),
        ("<NULL> = x;", "line 3: the rule <NULL> is already defined"),
        ("<a> = x;", "no rule is public"),
        ("public <a> = <a> x | y;", "line 3: <a> refers to itself before its end"),
        ("public <a> = x <b> y | z;\n<b> = <a>;", "line 4: <a> refers to itself before its end"),
        ("public <a> = x <a>*;", "only right recursion"),
        ("public <a> = x <a>;", "allows no sentence"),
        ("public <a> = <NULL>;", "has no words"),
        ("public <a> = /1/ x | y;", "line 3: where one alternative has a weight"),
        ("public <a> = /-1/ x | /2/ y;", "line 3: the weight /-1/ is not a number"),
        ("public <a> = /0,5/ x | /2/ y;", "line 3: the weight /0,5/ is not a number"),
        ("public <a> = /1e999/ x;", "line 3: the weight /1e999/ is not a number"),
        ("public <a> = /0/ x | /0/ y;", "line 3: at least one alternative"),
        ('public <a> = x | "#";', 'line 3: "#" is not a word'),
        ("public <a> = x\n<b> = y;", "line 4: .* may lack its ';'"),
        ("public <a> = x |\n| y;", r"line 4: nothing stands before '\|'"),
        ("public <a> = x ();", r"line 3: nothing stands before '\)'"),
        ("public <a> = (x;", "line 3: unexpected ';'"),
        ('public <a> = "x;', "line 3: unexpected '\"x;'"),
        ("public <a> = x; /* open", r"line 3: unexpected '/\* open'"),
        ("\npublic <a> = x", "line 4: the grammar ends too soon"),
    ],
)
def test_a_fault_is_reported_with_file_line_and_cause(rules, message):
    with pytest.raises(GrammarError, match=rf"^home\.jsgf.*{message}"):
        read(rules)


@pytest.mark.parametrize(
    ("rule", "nodes", "arcs"),
    [
        ("<w>+", 2, 600),
        ("<w>*", 1, 300),
        ("<w> [<a>]", 2, 600),
        ("<w> <w> <w>", 4, 900),
        (" | ".join(f"w{index} <a>" for index in range(300)) + " | stop", 2, 301),
        ("(" + " | ".join(f"w{index} [please]" for index in range(300)) + ") <w>", 4, 901),
        (" | ".join(f"call w{index} now" for index in range(300)), 4, 302),
    ],
    ids=["plus", "star", "recursion", "slots", "recursion in each", "option in each", "common words"],
)
def test_the_automaton_is_linear_in_the_words(monkeypatch, rule, nodes, arcs):
    monkeypatch.setattr(grammar_network, "MAX_ARCS", 5000)  # at every stage, too
    grammar = read(f"public <a> = {rule}; <w> = {' | '.join(f'w{index}' for index in range(300))};")
    assert (grammar.num_nodes, len(grammar.arcs)) == (nodes, arcs)


def test_nesting_works_up_to_its_limit():
    def nested(depth):
        return read(f"public <a> = {'(' * depth} x {')' * depth};")

    assert nested(MAX_NESTING - 2).accepts(["x"])
    chain = "".join(f"<r{n}> = <r{n + 1}>;" for n in range(MAX_NESTING))
    # The first two are not closed, so only a refusal that comes before the end of parsing can name the limit.
    for rule in ("([" * MAX_NESTING, "x" + "*+" * MAX_NESTING, f"<r0>; {chain} <r{MAX_NESTING}> = x;"):
        with pytest.raises(GrammarError, match=r"line 3: .* nested past the limit"):
            read(f"public <a> = {rule}")


@pytest.mark.parametrize(
    "rules",
    [
        "public <r0> = <r1>; <r40> = x;" + "".join(f"<r{n}> = <r{n + 1}> <r{n + 1}>;" for n in range(1, 40)),
        "public <a> = " + " ".join(f"[w{index}]" for index in range(500)) + ";",
    ],
    ids=["exponential", "quadratic"],
)
def test_expansion_stops_at_its_limit(monkeypatch, rules):
    monkeypatch.setattr(grammar_network, "MAX_ARCS", 5000)
    with pytest.raises(GrammarError, match="expands past the limit of 5,000 arcs"):
        read(rules)


def joined(first, second):
    result = Counter()
    for left, p in first.items():
        for right, q in second.items():
            if len(left + right) <= LONGEST:
                result[left + right] += p * q
    return result


def mixed(*weighted):
    result = Counter()
    for weight, language in weighted:
        for words, p in language.items():
            result[words] += p * weight / sum(weight for weight, _ in weighted)
    return result


def repeated(language):
    result = {}
    for _ in range(60):  # each turn halves what is still missing
        result = mixed((1, {(): 1}), (1, joined(language, result)))
    return result


def compound(parts):
    """Expressions as (JSGF, sentence probabilities), the second worked out from the definitions with no automaton."""
    weights = st.integers(1, 5)
    return st.one_of(
        st.builds(lambda a, b: (f"{a[0]} {b[0]}", joined(a[1], b[1])), parts, parts),
        st.builds(lambda a, b: (f"({a[0]} | <VOID> | {b[0]})", mixed((1, a[1]), (1, b[1]))), parts, parts),
        st.builds(
            lambda a, b, v, w: (f"(/{v}/ {a[0]} | /{w}/ {b[0]})", mixed((v, a[1]), (w, b[1]))),
            *(parts, parts, weights, weights),
        ),
        parts.map(lambda a: (f"[{a[0]}]", mixed((1, {(): 1}), (1, a[1])))),
        parts.map(lambda a: (f"({a[0]})*", repeated(a[1]))),
        parts.map(lambda a: (f"({a[0]})+", joined(a[1], repeated(a[1])))),
    )


LEAVES = [("x", {("x",): 1}), ("y", {("y",): 1}), ("<NULL>", {(): 1}), ("<b>", {("x",): 0.5, ("x", "y"): 0.5})]
EXPRESSIONS = st.recursive(st.sampled_from(LEAVES), compound, max_leaves=8)


@settings(max_examples=200)
@given(EXPRESSIONS, EXPRESSIONS.filter(lambda part: any(part[1])), st.booleans())
def test_probabilities_agree_with_enumeration(first, second, recursive):
    if recursive:
        rule, language = f"{first[0]} <a> | {second[0]}", joined(repeated(first[1]), second[1])
    else:
        rule, language = f"{first[0]} | {second[0]}", mixed((1, first[1]), (1, second[1]))
    grammar = read(f"public <a> = {rule}; <b> = x | x y;")
    assert sentences(grammar, LONGEST) == pytest.approx({" ".join(words): p for words, p in language.items()})
    assert all(map(grammar.accepts, language))
    for node, log_final in enumerate(grammar.log_final):
        leaving = [arc.log_weight for arc in grammar.arcs if arc.source == node]
        assert sum(map(math.exp, [log_final, *leaving])) == pytest.approx(1)


PIECES = [*'x y <a> <b> <NULL> <VOID> | ( ) [ ] * + ; = /2/ / {t} { " // /* */ public import'.split(), "\n", "\0"]  # noqa: SIM905


@settings(max_examples=300)
@given(st.sampled_from(["", "public <a> = "]), st.lists(st.sampled_from(PIECES), max_size=8))
def test_any_text_gives_a_grammar_or_a_message(opening, pieces):
    try:
        grammar = Grammar.from_jsgf(opening + " ".join(pieces) + "; <b> = y [<a>];", "fuzz.jsgf")
    except GrammarError as error:
        assert str(error).startswith("fuzz.jsgf")
    else:
        assert Grammar.from_dict(grammar.to_dict()) == grammar


FILES = {
    "home.jsgf": '#JSGF V1.0 UTF-8;\ngrammar h;\npublic <a> = [é] (/3/ x <b> | /1/ "y z"+) {t};\n<b> = u | v <h.b>;',
    "words.txt": "# commands\r\nLights on!\r\narrêt\r\n",
}


@settings(max_examples=400)
@given(st.sampled_from(sorted(FILES)), st.randoms(use_true_random=True))
def test_a_damaged_file_gives_a_sound_grammar_or_a_message(tmp_path_factory, name, random):
    path, data = tmp_path_factory.getbasetemp() / name, FILES[name].encode()
    for _ in range(random.randint(1, 3)):
        at, elsewhere = (random.randrange(len(data)) for _ in range(2))
        piece = random.choice([random.randbytes(1), data[elsewhere : elsewhere + 6], b"", b"1e999", b"0", b"hex"])
        data = data[:at] + piece + data[at + random.randrange(6) :]
    path.write_bytes(data)
    try:
        grammar = Grammar.read(path)
    except GrammarError as error:
        assert str(error).startswith(str(path))
    else:
        for node, log_final in enumerate(grammar.log_final):
            leaving = [arc.log_weight for arc in grammar.arcs if arc.source == node]
            assert sum(map(math.exp, [log_final, *leaving])) == pytest.approx(1)
