"""The syntax of constraints and counts. Text becomes a tree by recursive descent, and is never executed."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

from assay.errors import InvalidModelError
from assay.protocol.findings import quote
from assay.protocol.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH

_Node = TypeVar("_Node")

_TOKEN = re.compile(r"[=!<>]=|\w[\w.]*|\S", re.ASCII)
_WITH_HYPHENS = re.compile(r"[A-Za-z][\w.-]{0,133}", re.ASCII)
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_KEYWORDS = ("and", "or", "not")
_SHAPE = ".shape"
_LONGEST_NUMERAL = 40


class ExpressionError(InvalidModelError):
    def __init__(self, cause: str, repair: str) -> None:
        super().__init__(cause, repair)
        self.cause, self.repair = cause, repair

    def __str__(self) -> str:
        return f"{self.cause} {self.repair}"


@dataclass(frozen=True)
class Name:
    """A shape symbol, or the value of a rank-zero integer input."""

    name: str


@dataclass(frozen=True)
class Rank:
    name: str


@dataclass(frozen=True)
class Axis:
    name: str
    axis: int


@dataclass(frozen=True)
class Sum:
    parts: tuple[Term, ...]


@dataclass(frozen=True)
class Product:
    parts: tuple[Term, ...]


@dataclass(frozen=True)
class Comparison:
    operator: str
    parts: tuple[Term, Term]


@dataclass(frozen=True)
class And:
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class Or:
    parts: tuple[Condition, ...]


@dataclass(frozen=True)
class Not:
    parts: tuple[Condition]


Reference: TypeAlias = Name | Rank | Axis
Term: TypeAlias = int | Reference | Sum | Product
Condition: TypeAlias = Comparison | And | Or | Not


def parse_condition(text: str, ports: Container[str] = ()) -> Condition:
    """Raises ExpressionError. A hyphen is a minus sign unless it lies within the name of one of `ports`."""
    return _condition(_Parser(text, ports).whole())


def parse_term(text: str, ports: Container[str] = ()) -> Term:
    return _term(_Parser(text, ports).whole())


def references(node: Term | Condition) -> Iterator[Reference]:
    if isinstance(node, Reference):
        yield node
    elif not isinstance(node, int):
        for part in node.parts:
            yield from references(part)


class _Token(NamedTuple):
    text: str
    start: int


def _tokens(text: str, ports: Container[str]) -> Iterator[_Token]:
    position = 0
    while found := _TOKEN.search(text, position):
        token = _Token(_hyphenated_port(text, found.start(), ports) or found.group(), found.start())
        position = token.start + len(token.text)
        yield token
    yield _Token("", len(text))


def _hyphenated_port(text: str, start: int, ports: Container[str]) -> str | None:
    word = found.group() if (found := _WITH_HYPHENS.match(text, start)) else ""
    while "-" in word:
        if word in ports or word.removesuffix(_SHAPE) in ports:
            return word
        word = word.rpartition("-")[0]
    return None


def _term(node: Term | Condition) -> Term:
    if isinstance(node, Condition):
        raise ExpressionError(
            "A condition stands where a number belongs.", "Join conditions only with and, or and not."
        )
    return node


def _condition(node: Term | Condition) -> Condition:
    if not isinstance(node, Condition):
        raise ExpressionError(
            "A number stands where a condition belongs.", f"Compare it, with one of {' '.join(_COMPARISONS)}."
        )
    return node


class _Parser:
    """One method for each level of precedence, loosest first."""

    def __init__(self, text: str, ports: Container[str]) -> None:
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise ExpressionError(f"It has more than {MAX_EXPRESSION_LENGTH:,} characters.", "Split it up.")
        self._ahead = list(_tokens(text, ports))[::-1]
        self._depth = 0

    def whole(self) -> Term | Condition:
        node = self._any()
        if self._ahead[-1].text:
            self._refuse("an operator or the end")
        return node

    def _any(self) -> Term | Condition:
        parts = self._joined("or", self._all)
        return Or(tuple(map(_condition, parts))) if parts[1:] else parts[0]

    def _all(self) -> Term | Condition:
        parts = self._joined("and", self._negation)
        return And(tuple(map(_condition, parts))) if parts[1:] else parts[0]

    def _negation(self) -> Term | Condition:
        return Not((_condition(self._nested(self._negation)),)) if self._take("not") else self._comparison()

    def _comparison(self) -> Term | Condition:
        left, links = self._sum(), []
        while operator := self._take(*_COMPARISONS):
            right = self._sum()
            links.append(Comparison(operator, (_term(left), _term(right))))
            left = right
        return And(tuple(links)) if links[1:] else links[0] if links else left

    def _sum(self) -> Term | Condition:
        parts = [self._product()]
        while sign := self._take("+", "-"):
            part = _term(self._product())
            parts.append(part if sign == "+" else Product((-1, part)))
        return Sum(tuple(map(_term, parts))) if parts[1:] else parts[0]

    def _product(self) -> Term | Condition:
        parts = self._joined("*", self._operand)
        return Product(tuple(map(_term, parts))) if parts[1:] else parts[0]

    def _operand(self) -> Term | Condition:
        if self._take("-"):
            return Product((-1, _term(self._nested(self._operand))))
        if self._take("("):
            return self._closed(self._nested(self._any), ")")
        word, following = self._ahead[-1].text, self._ahead[-2].text if self._ahead[1:] else ""
        if word.isdecimal():
            return self._number()
        if (word, following) == ("rank", "("):
            del self._ahead[-2:]
            return self._closed(Rank(self._name("the name of a port")), ")")
        if word.endswith(_SHAPE) and following == "[":
            del self._ahead[-2:]
            axis = -self._number() if self._take("-") else self._number()
            return self._closed(Axis(word.removesuffix(_SHAPE), axis), "]")
        return Name(self._name("a name or a whole number"))

    def _name(self, wanted: str) -> str:
        word = self._ahead[-1].text
        if word in _KEYWORDS or not _NAME.match(word):
            self._refuse(wanted)
        return self._ahead.pop().text

    def _number(self) -> int:
        word = self._ahead[-1].text
        if not word.isdecimal() or len(word) > _LONGEST_NUMERAL:
            self._refuse(f"a whole number of at most {_LONGEST_NUMERAL} digits")
        return int(self._ahead.pop().text)

    def _joined(self, separator: str, part: Callable[[], _Node]) -> list[_Node]:
        parts = [part()]
        while self._take(separator):
            parts.append(part())
        return parts

    def _nested(self, part: Callable[[], _Node]) -> _Node:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            raise ExpressionError(f"It nests more than {MAX_EXPRESSION_DEPTH} deep.", "Split it up.")
        node = part()
        self._depth -= 1
        return node

    def _closed(self, node: _Node, bracket: str) -> _Node:
        if not self._take(bracket):
            self._refuse(quote(bracket))
        return node

    def _take(self, *options: str) -> str | None:
        return self._ahead.pop().text if self._ahead[-1].text in options else None

    def _refuse(self, wanted: str) -> NoReturn:
        word, start = self._ahead[-1]
        cause = f"It has {quote(word)} at column {start + 1}." if word else "It ends too early."
        raise ExpressionError(cause, 'Compare with "==".' if word == "=" else f"Write {wanted} there.")
