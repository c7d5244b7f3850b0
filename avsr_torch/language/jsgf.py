"""The JSpeech Grammar Format 1.0 (https://www.w3.org/TR/jsgf/), parsed and expanded to a word network."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from avsr_torch.language.grammar_network import END, START, GrammarError, Network
from avsr_torch.language.text import split_words

if TYPE_CHECKING:
    from lark import Lark, Token

MAX_NESTING = 1_000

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
_HEADER = re.compile(rb"#JSGF[ \t]+[^\s;]+[ \t]+([\w.:-]+)", re.IGNORECASE)
_NUMBER = re.compile(r"\s*(\+?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?\s*")  # Java's form


def looks_like_jsgf(text: str) -> bool:
    """Whether the text has JSGF's header or a rule definition."""
    return re.search(r"#JSGF|<[^<>\s]+>\s*=", text, re.IGNORECASE) is not None


def declared_encoding(data: bytes) -> str | None:
    """The character encoding that a JSGF header names."""
    match = _HEADER.match(data)
    return match[1].decode() if match else None


def expand_jsgf(text: str, source_name: str) -> Network:
    """The network of the sentences that any public rule allows."""
    return _Expansion(_parse(text, source_name), source_name).network


@cache
def _parser() -> Lark:
    from lark import Lark

    return Lark(_SYNTAX, parser="lalr")


def _parse(text: str, source_name: str) -> Any:
    from lark import UnexpectedInput

    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        return _parser().parse(text)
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


class _Part(NamedTuple):
    """A piece of a rule that is still to be laid between two nodes. Only this piece adds arcs to `source`."""

    item: Any  # a lark Tree or Token
    source: int
    target: int
    within: tuple[Token, ...]  # the references that led here
    depth: int


class _Expansion:
    """Lays out the rules with a work list, so that the depth of a grammar is not bound by Python's stack."""

    def __init__(self, tree: Any, source_name: str) -> None:
        self.network = Network(source_name)
        self._rules: dict[str, Any] = {}
        self._prefixes: list[str] = []
        self._entries: dict[tuple[str, int], int] = {}  # (rule, the node that follows it) -> its first node
        self._pending: list[_Part] = []
        for name in self._read_rules(tree):
            self._branch(_Part(name, START, END, (), 0), name, END)
        while self._pending:
            self._lay(self._pending.pop())

    def _read_rules(self, tree: Any) -> list[Token]:
        """Collect the rules, check that all they refer to is defined, and return the public ones' names."""
        public_names = []
        for statement in tree.children:
            kind = getattr(statement, "data", "header")
            if kind == "name":
                full_name = statement.children[0]
                self._prefixes = [f"<{full_name}.", f"<{full_name.rpartition('.')[2]}."]
            elif kind == "import_":
                name = statement.children[0]
                raise self._error(name, f"imports are not supported: copy the rules of {name} into this file")
            elif kind == "rule":
                public, name, body = statement.children
                if name in self._rules or name in ("<NULL>", "<VOID>"):
                    raise self._error(name, f"the rule {name} is already defined")
                self._rules[str(name)] = body
                if public:
                    public_names.append(name)
        for body in self._rules.values():
            for part in body.iter_subtrees_topdown():
                for item in part.children:
                    if _kind(item) == "RULE" and item not in ("<NULL>", "<VOID>"):
                        self._resolve(item)
        if not public_names:
            raise GrammarError(f"{self.network.source_name}: no rule is public: write 'public' before the main one")
        return public_names

    def _resolve(self, reference: Token) -> Token:
        """The reference without this grammar's own name in front."""
        for name in (reference, *(reference.replace(prefix, "<", 1) for prefix in self._prefixes)):
            if name in self._rules:
                return reference.update(value=str(name))
        raise self._error(reference, f"the rule {reference} is not defined")

    def _lay(self, part: _Part) -> None:
        item, source, target = part[:3]
        if part.depth > MAX_NESTING:
            cause = f"groups, repeats and rules are nested past the limit of {MAX_NESTING:,} levels"
            raise self._error(part.within[-1], cause)
        match _kind(item):
            case "WORD" | "QUOTED":
                if not (words := split_words(item)):
                    raise self._error(item, f"{item} is not a word: spell it as it is spoken")
                self.network.add_phrase(source, target, words)
            case "RULE":
                self._lay_reference(part)
            case "choice":
                for branch, weight in zip(item.children, self._weights(item.children), strict=True):
                    if weight > 0:
                        self._branch(part, branch, target, math.log(weight))
            case "branch":
                items = item.children[1:]
                # Punctuation beside words is dropped, as it is from transcripts.
                items = [each for each in items if _kind(each) not in ("WORD", "QUOTED") or split_words(each)] or items
                nodes = [source, *(self.network.add_node() for _ in items[1:]), target]
                self._pending += [
                    _Part(each, *nodes[i : i + 2], part.within, part.depth) for i, each in enumerate(items)
                ]
            case "optional" | "star":
                self.network.add_arc(source, target)
                self._branch(part, item.children[0], source if item.data == "star" else target)
            case "plus":
                again = self.network.add_node()
                self.network.add_arc(again, source)
                self.network.add_arc(again, target)
                self._branch(part, item.children[0], again)

    def _branch(self, part: _Part, item: Any, target: int, log_weight: float = 0.0) -> None:
        entry = self.network.add_node()
        self.network.add_arc(part.source, entry, log_weight=log_weight)
        self._pending.append(_Part(item, entry, target, part.within, part.depth + 1))

    def _lay_reference(self, part: _Part) -> None:
        if part.item == "<NULL>":
            self.network.add_arc(part.source, part.target)
        elif part.item != "<VOID>":
            name = self._resolve(part.item)
            # A rule that ends in itself is followed by the same node both times, so right recursion closes a loop.
            entry = self._entries.setdefault((str(name), part.target), part.source)
            if entry != part.source:
                self.network.add_arc(part.source, entry)
            elif name in part.within:
                raise self._error(name, f"{name} refers to itself before its end: only right recursion is allowed")
            else:
                self._pending.append(part._replace(item=self._rules[name], within=(*part.within, name)))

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

    def _error(self, token: Token, cause: str) -> GrammarError:
        return GrammarError(f"{self.network.source_name}, line {token.line}: {cause}")


def _kind(item: Any) -> str | None:
    """A token's type or a tree's rule, as `_SYNTAX` names them."""
    return getattr(item, "type", None) or getattr(item, "data", None)
