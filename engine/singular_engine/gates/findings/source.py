"""One version of a source file, as the rules see it. A file that does not parse is read by line."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import add, floordiv, lshift, mul, sub, truediv
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from singular_engine.ecosystems.language import Language
from singular_engine.ecosystems.registry import ECOSYSTEMS
from singular_engine.model.change import Finding

if TYPE_CHECKING:
    from ast_grep_py import SgNode

Level = Literal["strong", "weak", "note"]
Value = str | float

MAX_PARSED = 1_000_000
MAX_LINE = 2_000  # characters. The parser takes quadratic time on minified code
MAX_SPAN = 4_000  # characters of one node that a rule reads, since nodes can nest without limit

STRING = r'''"""(?s:.*?)(?:"""|\Z)|"(?:\\.|[^"\\\n])*+"?|(?<!\\)'(?:\\.|[^'\\\n])*+\''''
_LANGUAGES = {suffix: each.language for each in ECOSYSTEMS if each.language for suffix in each.language.parsers}
_NUMBER = re.compile(r"(?<![\w.$])(?:0x[\da-fA-F]{1,16}|\d[\d_]{0,30}(?:\.\d{1,30})?)")
_ARITHMETIC = re.compile(r"(?<=[=(]) ?(\d{1,9}) ?([*+-]|<<|//?) ?(\d{1,9})(?= *(?:[;:,)#{&|]|$|and |or |else ))", re.M)
_OPERATIONS = {"*": mul, "+": add, "-": sub, "<<": lshift, "/": truediv, "//": floordiv}
_QUOTED = re.compile(r"""\w{0,2}#*("{3}|'{3}|["'`])(.*)\1#*""", re.DOTALL)
_INTERPOLATED = re.compile(r"""`[^`]*\$\{|[rR]?[fF][rR]?["'][^{]*\{|"\$\(""")
_BRANCH_LINE = re.compile(
    r"^[ \t]*+(?:(?:\}? ?(?:els?e? ?)?if\b|when\b|case\b|\[\[? |test )"
    r"(.*?)(?:then|(?<!\$)\{|&&(?! *[\[\w(])|&&(?= echo)|:|$)"
    r"|([^()=\n]{1,80})\)(?= ))",
    re.MULTILINE,
)
_ASSIGNED = re.compile(r"([\w$]+) *[=:] *(?:async *)?$")


@dataclass(frozen=True)
class Span:
    start: int
    end: int


@dataclass(frozen=True)
class Constant(Span):
    value: Value


@dataclass(frozen=True)
class Function(Span):
    name: str
    parameters: Span
    body: Span


@dataclass(frozen=True)
class Branch(Span):
    """A condition, the label of a case or the key of a map, with what it leads to."""

    kind: Literal["condition", "case", "entry"]
    result: Span
    group: Span  # the whole switch or map


@dataclass(frozen=True)
class Handler(Span):
    body: Span
    attempt: Span  # the whole `try` statement


S = TypeVar("S", bound=Span)


class Spans(Generic[S]):
    """Spans that may nest, with a quick search for the innermost one at a position."""

    def __init__(self, spans: Iterable[S]) -> None:
        self._spans = sorted(spans, key=lambda span: (span.start, -span.end))
        self._starts = [span.start for span in self._spans]
        self._parents: list[int] = []
        for index, span in enumerate(self._spans):
            self._parents.append(self._climb(index - 1, span.start))

    def __iter__(self) -> Iterator[S]:
        return iter(self._spans)

    def at(self, position: int) -> S | None:
        index = self._climb(bisect_right(self._starts, position) - 1, position)
        return self._spans[index] if index >= 0 else None

    def within(self, span: Span) -> list[S]:
        first = bisect_right(self._starts, span.start - 1)
        return self._spans[first : min(bisect_right(self._starts, span.end - 1), first + MAX_SPAN)]

    def _climb(self, index: int, position: int) -> int:
        while index >= 0 and self._spans[index].end <= position:
            index = self._parents[index]
        return index


class Source:
    def __init__(self, path: str, text: str) -> None:
        self.path, self.text = path, text
        self._suffix = ".sh" if re.match(r"#!.*sh\b", text) else f".{path.rpartition('.')[2]}"
        self.is_code = self._suffix in _LANGUAGES
        self.language = _LANGUAGES.get(self._suffix, Language({}))

    @cached_property
    def comments(self) -> list[Span]:
        return self._tokens[0]

    @cached_property
    def code(self) -> str:
        """The text with spaces in place of comments and docstrings."""
        return _blanked(self.text, [*self.comments, *filter(self._is_docstring, self._tokens[1])])

    @cached_property
    def bare(self) -> str:
        """The same, without the content of strings. Strings that contain code stay."""
        plain = (each for each in self._tokens[1] if not _INTERPOLATED.match(self.text, each.start, each.end))
        return _blanked(self.code, [Span(each.start + 1, each.end - 1) for each in plain])

    @cached_property
    def words(self) -> set[str]:
        """With those of its comments, and without those of its own tests."""
        return set(re.findall(r"\w+", _blanked(self.text, list(self.inline_tests))))

    @cached_property
    def constants(self) -> Spans[Constant]:
        found = [
            Constant(*each.span(), float(int(each[0], 16) if "x" in each[0] else each[0].replace("_", "")))
            for each in _NUMBER.finditer(self.bare)
        ]
        for term in _ARITHMETIC.finditer(self.bare):
            if (right := int(term[3])) and (term[2] != "<<" or right < 64):
                found.append(Constant(term.start(1), term.end(), float(_OPERATIONS[term[2]](int(term[1]), right))))
        for each in self._tokens[1]:
            if quoted := _QUOTED.fullmatch(self.code_of(each)):
                # A shell compares numbers as strings, and a test may pass a number as text.
                is_number = re.fullmatch(r"[1-9][0-9]{0,15}(?:\.[0-9]{1,15})?", quoted[2])
                found.append(Constant(each.start, each.end, float(quoted[2]) if is_number else quoted[2]))
        return Spans(found)

    @cached_property
    def functions(self) -> Spans[Function]:
        found = []
        for node in self._of(self.language.node_kinds.functions):
            if body := node.field("body"):
                whole, name = _span(node), node.field("name")
                assigned = None if name else _ASSIGNED.search(self.text[max(whole.start - 60, 0) : whole.start])
                called = name.text() if name else assigned[1] if assigned else ""
                parameters = node.field("parameters") or node.field("parameter") or body
                found.append(Function(whole.start, whole.end, called, _span(parameters), _span(body)))
        return Spans(found)

    @cached_property
    def branches(self) -> Spans[Branch]:
        node_kinds, found = self.language.node_kinds, []
        if not self._parses:
            for line in _BRANCH_LINE.finditer(self.bare):
                end = self._line_end(line.end())
                result = Span(line.end(), end if self.code[line.end() : end].strip() else self._line_end(end + 1))
                found.append(
                    Branch(*line.span(line.lastindex or 0), "condition", result, Span(line.start(), result.end))
                )
        for node in self._of(node_kinds.conditions):
            # Python's conditional expression has no named fields, and starts with its result.
            test, then = node.field("condition") or node.child(2), node.field("consequence") or node.child(0)
            if test and then:
                guard = _span(test)
                found.append(Branch(guard.start, guard.end, "condition", _span(then), _span(node)))
        for node in self._of(node_kinds.cases + node_kinds.entries):
            if parts := node.named_children():
                label, is_case = _span(parts[0]), node.kind() in node_kinds.cases
                result = Span(label.end, _span(node).end)
                group = self._groups.at(_span(node).start - 1) or label
                found.append(Branch(label.start, label.end, "case" if is_case else "entry", result, group))
        return Spans(found)

    @cached_property
    def handlers(self) -> Spans[Handler]:
        nodes = ((node, _span(node)) for node in self._of(self.language.node_kinds.handlers))
        return Spans(
            Handler(whole.start, whole.end, _span(node.children()[-1]), self._groups.at(whole.start) or whole)
            for node, whole in nodes
        )

    @cached_property
    def loops(self) -> Spans[Span]:
        return Spans(map(_span, self._of(self.language.node_kinds.loops)))

    @cached_property
    def inline_tests(self) -> Spans[Span]:
        found: list[Span] = []
        for opening in self.search(self.language.inline_tests):
            if not found or found[-1].end <= opening.start():
                found.append(Span(opening.start(), self._block_end(opening.end())))
        return Spans(found)

    def search(self, pattern: str) -> Iterator[re.Match[str]]:
        """The matches that start in code, and not in a comment or a string."""
        for found in re.finditer(pattern, self.code, re.MULTILINE) if pattern else ():
            if self.bare[found.start()] == self.code[found.start()]:
                yield found

    def code_of(self, span: Span) -> str:
        return self.code[span.start : min(span.end, span.start + MAX_SPAN)]

    def bare_of(self, span: Span) -> str:
        return self.bare[span.start : min(span.end, span.start + MAX_SPAN)]

    def branch_to(self, position: int) -> Branch | None:
        """The innermost branch that leads to this position."""
        result = self._results.at(position)
        return self._by_result[result] if result else None

    @cached_property
    def _by_result(self) -> dict[Span, Branch]:
        return {branch.result: branch for branch in self.branches}

    @cached_property
    def _results(self) -> Spans[Span]:
        return Spans(self._by_result)

    def function_name(self, position: int) -> str:
        """The name of the innermost function with a name at this position."""
        function = self._named_functions.at(position)
        return function.name if function else ""

    def line_number(self, position: int) -> int:
        return bisect_right(self._line_starts, position)

    def line_start(self, number: int) -> int:
        return self._line_starts[max(min(number, len(self._line_starts)), 1) - 1]

    def line_at(self, position: int) -> str:
        start = self.line_start(self.line_number(position))
        return self.text[start : start + MAX_LINE].partition("\n")[0]

    def finding(self, kind: str, level: Level, span: Span, message: str) -> Finding:
        line = self.line_number(span.start)
        start = self.line_start(line)
        lines = self.text[start : min(self._line_end(max(span.end - 1, span.start)), start + MAX_LINE)].split("\n")
        code = "\n".join(each[:200] for each in lines[:6])
        return Finding(kind=kind, level=level, path=self.path, line=line, message=message, code=code)

    def partly_read(self, what: str) -> Finding:
        message = f"This file has too many {what}, so only some were searched for a way to hide a failure."
        return Finding(kind="unread", level="weak", path=self.path, line=0, message=message)

    @cached_property
    def _groups(self) -> Spans[Span]:
        """The parser can find a node's parent, but takes a walk from the root for each."""
        return Spans(map(_span, self._of(self.language.node_kinds.groups)))

    @cached_property
    def _named_functions(self) -> Spans[Function]:
        return Spans(each for each in self.functions if each.name)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(each.end() for each in re.finditer("\n", self.text))]

    def _line_end(self, position: int) -> int:
        number = self.line_number(position)
        return self._line_starts[number] - 1 if number < len(self._line_starts) else len(self.text)

    def _block_end(self, start: int) -> int:
        depth = 0
        for token in re.compile("[{};]").finditer(self.bare, start):
            depth += {"{": 1, "}": -1, ";": 0}[token[0]]
            if depth <= 0:
                return token.end()
        return len(self.text)

    def _is_docstring(self, string: Span) -> bool:
        is_long = self.text.startswith(('"""', "'''", 'r"""'), string.start)
        return is_long and not self.text[max(string.start - 80, 0) : string.start].rpartition("\n")[2].strip()

    @cached_property
    def _nodes(self) -> dict[str, list["SgNode"]]:
        """The nodes by kind, from a single pass over the tree."""
        parser = self.language.parsers.get(self._suffix)
        if not parser or len(self.text) > MAX_PARSED or max(map(len, self.text.split("\n"))) > MAX_LINE:
            return {"ERROR": []}
        from ast_grep_py import SgRoot

        kinds = ["ERROR", *(kind for group in vars(self.language.node_kinds).values() for kind in group)]
        nodes: dict[str, list[SgNode]] = {}
        for node in SgRoot(self.text, parser).root().find_all(any=[{"kind": kind} for kind in kinds]):
            nodes.setdefault(node.kind(), []).append(node)
        return nodes

    @property
    def _parses(self) -> bool:
        return "ERROR" not in self._nodes

    def _of(self, kinds: tuple[str, ...]) -> list["SgNode"]:
        return [node for kind in kinds for node in self._nodes.get(kind, ())]

    @cached_property
    def _tokens(self) -> tuple[list[Span], list[Span]]:
        """The comments and the strings."""
        if self._parses:
            node_kinds = self.language.node_kinds
            return list(map(_span, self._of(node_kinds.comments))), list(map(_span, self._of(node_kinds.strings)))
        comments: list[Span] = []
        strings: list[Span] = []
        for token in re.finditer(f"({STRING})|{self.language.comment}", self.text):
            (strings if token[1] else comments).append(Span(*token.span()))
        return comments, strings


def _span(node: "SgNode") -> Span:
    extent = node.range()
    return Span(extent.start.index, extent.end.index)


def _blanked(text: str, spans: list[Span]) -> str:
    parts, position = [], 0
    for span in sorted(spans, key=lambda each: each.start):
        if position <= span.start < span.end:
            lines = text[span.start : span.end].split("\n")
            parts += [text[position : span.start], "\n".join(" " * len(line) for line in lines)]
            position = span.end
    return "".join(parts) + text[position:]
