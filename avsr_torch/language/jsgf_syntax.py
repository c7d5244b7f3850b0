"""Reading the JSpeech Grammar Format 1.0 (https://www.w3.org/TR/jsgf/) into checked rules."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from avsr_torch.language.grammar_network import MAX_ARCS, GrammarError
from avsr_torch.language.text import split_words

if TYPE_CHECKING:
    from lark import Lark, Token

MAX_NESTING = 1_000
TOO_DEEP = f"groups, repeats and rules are nested past the limit of {MAX_NESTING:,} levels"

_SYNTAX = r"""
start: HEADER? name? (import_ | rule)*
name: "grammar" WORD ";"
import_: "import" RULE ";"
rule: [PUBLIC] RULE "=" choice ";"
choice: branch ("|" branch)*
branch: [WEIGHT] _item+
_item: WORD | QUOTED | RULE | "(" choice ")" | optional | star | plus | _item _TAG
optional: "[" choice "]"
star: _item "*"
plus: _item "+"

PUBLIC: "public"
HEADER.2: /#JSGF[^;\n]*;/i
RULE: /<[^<>\s]+>/
WEIGHT: /\/(?![\/*])[^\/\n]*\//
QUOTED: /"(?:[^"\\\n]|\\.)*"/
WORD: /[^\s;=|*+<>()\[\]{}"\/](?:[^\s;=|*+<>()\[\]{}"\/]|\/(?![\/*]))*/
_TAG: /\{(?:[^}\\]|\\.)*\}/s
%ignore /\s+/
%ignore /\/\/[^\n]*/
%ignore /\/\*.*?\*\//s
"""
_NUMBER = re.compile(r"\s*(\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?\s*")  # Java's form


def looks_like_jsgf(text: str) -> bool:
    """Whether the text has JSGF's header or a rule definition."""
    return re.search(r"#JSGF|<[^<>\s]+>\s*=", text, re.IGNORECASE) is not None


class Words(NamedTuple):
    words: tuple[str, ...]


class Reference(NamedTuple):
    rule: str
    origin: str


class Series(NamedTuple):
    items: list[Expression]


class Choice(NamedTuple):
    options: list[tuple[Expression, float]]  # each with its log weight, not normalised


class Repeat(NamedTuple):
    item: Expression
    may_skip: bool


Expression = Words | Reference | Series | Choice | Repeat

_NOTHING = Words(())
_SPECIAL_RULES: dict[str, Expression] = {"<NULL>": _NOTHING, "<VOID>": Choice([])}

_Resolver = Callable[[str, str], Reference]  # from a rule's name as it is written, and its origin


class Rules:
    """One grammar's statements. Rules are named in angle brackets, and an origin is such as "home.jsgf, line 3".

    Attributes:
        imports: the name in each import statement, with its origin.
        public: the origin of each public rule.
    """

    def __init__(self, text: str, source_name: str, path: Path | None) -> None:
        self.source_name, self.path = source_name, path
        self._prefixes: list[str] = []
        self._trees: dict[str, Any] = {}
        self.imports: list[tuple[str, str]] = []
        self.public: dict[str, str] = {}
        for statement in _parse(text, source_name).children:
            self._declare(statement)

    def own(self, written: str) -> str | None:
        """The rule of this grammar that is written so, with or without the grammar's name."""
        names = (written, *(written.replace(prefix, "<", 1) for prefix in self._prefixes))
        return next((name for name in names if name in self._trees), None)

    def bodies(self, resolve: _Resolver) -> dict[str, Expression]:
        """Each rule's expression."""
        return {name: self._expression(tree, resolve) for name, tree in self._trees.items()}

    def _declare(self, statement: Any) -> None:
        match getattr(statement, "data", "header"), getattr(statement, "children", ()):
            case "name", [name]:
                self._prefixes = [f"<{name}.", f"<{name.rpartition('.')[2]}."]
            case "import_", [name]:
                self.imports.append((str(name), self._origin(name)))
            case "rule", [public, name, tree]:
                if name in self._trees or name in _SPECIAL_RULES:
                    raise self._error(name, f"the rule {name} is already defined")
                self._trees[str(name)] = tree
                if public:
                    self.public[str(name)] = self._origin(name)

    def _expression(self, tree: Any, resolve: _Resolver) -> Expression:
        """Converts the innermost parts first, with no recursion, so that deep nesting can't overflow the stack."""
        done: dict[int, Expression] = {}

        def converted(child: Any) -> Expression:
            return self._leaf(child, resolve) if isinstance(child, str) else done[id(child)]

        for part in tree.iter_subtrees():
            if part.data == "choice":
                weighted = zip(part.children, self._weights(part.children), strict=True)
                done[id(part)] = Choice([(converted(child), math.log(weight)) for child, weight in weighted if weight])
            elif part.data == "branch":
                # Punctuation beside words is dropped, as it is from transcripts.
                items = [child for child in part.children[1:] if not _is_punctuation(child)] or part.children[1:]
                done[id(part)] = Series(list(map(converted, items)))
            elif part.data == "optional":
                done[id(part)] = Choice([(converted(part.children[0]), 0.0), (_NOTHING, 0.0)])
            else:
                done[id(part)] = Repeat(converted(part.children[0]), may_skip=part.data == "star")
        return done[id(tree)]

    def _leaf(self, token: Any, resolve: _Resolver) -> Expression:
        if _is_punctuation(token):
            raise self._error(token, f"{token} is not a word: spell it as it is spoken")
        if token.type != "RULE":
            return Words(split_words(token))
        if token in _SPECIAL_RULES:
            return _SPECIAL_RULES[token]
        return resolve(str(token), self._origin(token))

    def _weights(self, branches: list[Any]) -> list[float]:
        tokens = [branch.children[0] for branch in branches if branch.children[0] is not None]
        if not tokens:
            return [1.0] * len(branches)
        if len(tokens) < len(branches):
            raise self._error(tokens[0], "where one alternative has a weight, each must have one")
        weights = []
        for token in tokens:
            number = _NUMBER.fullmatch(token[1:-1])
            if not number or math.isinf(float(number[1])):
                raise self._error(token, f"the weight {token} is not a number of 0 or more, such as /2.5/")
            weights.append(float(number[1]))
        if not any(weights):
            raise self._error(tokens[0], "at least one alternative must have a weight above 0")
        return weights

    def _origin(self, token: Token) -> str:
        return f"{self.source_name}, line {token.line}"

    def _error(self, token: Token, cause: str) -> GrammarError:
        return GrammarError(f"{self._origin(token)}: {cause}")


def _is_punctuation(child: Any) -> bool:
    return getattr(child, "type", None) in ("WORD", "QUOTED") and not split_words(child)


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(_SYNTAX, parser="lalr")


def _parse(text: str, source_name: str) -> Any:
    from lark import UnexpectedInput

    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        parser, token = _parser().parse_interactive(text), None
        depth = repeats = words = 0
        # What is past a limit is refused as it is met: its tree alone would take seconds and a gigabyte.
        for token in parser.iter_parse():
            depth += (token in ("(", "[")) - (token in (")", "]"))
            repeats = repeats + 1 if token in ("*", "+") else 0
            if depth + repeats > MAX_NESTING:
                raise GrammarError(f"{source_name}, line {token.line}: {TOO_DEEP}")
            if (words := words + (token.type == "WORD")) > MAX_ARCS:
                raise GrammarError(f"{source_name}: the grammar has more words than the limit of {MAX_ARCS:,} arcs")
        return parser.feed_eof(token)
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        rest = "" if at_end else text[error.pos_in_stream :].partition("\n")[0][:30]
        cause = _syntax_fault(rest, getattr(error, "expected", set()))
        raise GrammarError(f"{source_name}, line {error.line}: {cause}") from None


def _syntax_fault(rest: str, expected: set[str]) -> str:
    """Say what is wrong, from the text at which parsing stopped and the tokens that could have come there."""
    if not rest:
        return "the grammar ends too soon: a ';' or a closing bracket is missing"
    if rest.startswith("=") and "EQUAL" not in expected:
        return "unexpected '=': the rule before this one may lack its ';'"
    if rest[0] in "|;)]" and "WORD" in expected and "VBAR" not in expected:
        return f"nothing stands before {rest[0]!r}: write <NULL> where nothing is said"
    return f"unexpected {rest!r}: check for a missing ';' and for a bracket, quote or comment left open"
