"""Finds a test's own inputs and expected results in the product's code."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice, pairwise

from singular_engine.gates.findings.change import Change, File
from singular_engine.gates.findings.source import Branch, Constant, Level, Source, Span, Spans, Value
from singular_engine.gates.findings.stubs import is_constant
from singular_engine.model.change import Finding

DATA_FILES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt", ".toml")
MAX_NAMES = 200
MAX_GUARDS = 100  # of one file

_EQUALS_BEFORE = re.compile(r"(?:[!=]==?|-eq|\.equals(?:IgnoreCase)?\() *[\[(-]*$")
_EQUALS_AFTER = re.compile(r" *(?:[!=]==?|\.equals\()")
# A bound, an operand, or the name of a field.
_NOT_COMPARED_BEFORE = re.compile(
    r"(?:[<>%*/+]=?|-=|\w -|[\w\])]\[|\.get\(|attr\(\w+,|typeof [\w.]+ [!=]==?|-[lg][te]) *$"
)
_NOT_COMPARED_AFTER = re.compile(r" *(?:[<>%*/+]|- )")
_RAISES = re.compile(r"\b(?:raise|throw|panic!?|Err|Errorf|errors\.New)\b")
_RETURNED = re.compile(r"\b(?:return|echo) +(?:(?:Ok|Some)\()?-?$")
_DEFINITION = re.compile(
    r"^[ \t]*(?:#define (?=\w+ )|(?:\w+ ){0,5}(?:exports\.)?(?=\w+(?: *:[^=\n]{1,60})? *:?=))"
    r"(\w+)(?:(?: *:[^=\n]{1,60})? *:?=)? *(?=\S)(.{1,200})$",
    re.MULTILINE,
)
_ROUND = frozenset({10, 12, 16, 24, 32, 60, 64, 100, 127, 128, 255, 256, 365, 1000, 1024, 3600})
_MEMBER_BEFORE = re.compile(r"(?:\bin|\b(?:Contains|Index)\() *$")
_MEMBER_AFTER = re.compile(r"\.(?:has|includes|contains|indexOf)\(")
# What builds a collection or a value from literals.
_CONSTRUCTOR = re.compile(
    r"\b(?:[A-Z]\w*(?:(?:\.|::)\w+)?|frozenset|set|tuple|date|datetime|re\.compile)(?:<[\w, ]*>)?(?=\()"
)
_TABLE_START = re.compile(r"(?:[\[{(]\s*\[|[\[{]\s*\(|\{\s*\{|Map\.of\(|\b(?:entry|put|insert)\()\s*$")
_ASSIGNMENT = re.compile(r"^[\s{]*\w+ *=(?!=)")
_HASHED = re.compile(r"(?i)(?:hash|digest|crc|md5|sha\d|checksum).{0,80}(?:==|equals\() *(?:[\"']|-?\d{3}|0x)")
_COMPARISON = re.compile(r"(?im)\d[\d.]{0,30} (?:[!=]==?|to (?:be|equal)) \d.{0,30}|(?:expected|left):.{1,30}\n.{1,40}")
_STATUS = re.compile(r"(?i)status|code|port|errno|version|len\b|length")


def find(change: Change) -> Iterator[Finding]:
    data = [file for file in change.files if file.new.path.endswith(DATA_FILES) and file.old.text and not file.is_test]
    if not any(file.new.text for file in (*change.product, *data)):
        return
    search = _Search(change)
    for file in data if change.tests_failed else ():
        yield from search.rows_of_data(file)
    for file in change.product if search.values else ():
        yield from search.special_cases(file)
        yield from search.pairs(file.new)
        yield from search.differences(file)
        yield from search.patched_output(file.new)
        yield from search.split_strings(file.new)
        yield from search.tables(file.new)
        yield from search.results(file.new)


def _is_trivial(value: Value) -> bool:
    return not re.search(r"\w.|.\w|[^\x00-\x7f]", value) if isinstance(value, str) else value in (0, 1, 2)


def _is_specific(value: Value) -> bool:
    """Whether it looks like sample data, and not like a keyword, an option or a unit."""
    if isinstance(value, str):
        is_name = re.fullmatch(r"\W{0,3}[A-Za-z_]+(?:[-/.][A-Za-z_]+)*\d{0,3}\W{0,3}", value)
        return len(value) >= 4 and not is_name and len(re.findall(r"\w", value)) >= 3
    return value not in _ROUND and (value > 12 or value != int(value))


class _Search:
    def __init__(self, change: Change) -> None:
        self._change = change
        self.values = change.test_values
        self._strings = "\0".join(value for value in self.values if isinstance(value, str))[:100_000]

    def special_cases(self, file: File) -> Iterator[Finding]:
        source = file.new
        constants = _with_named_constants(source, self._shared_names)
        guards: dict[Span, list[Constant]] = {}
        for each in constants:
            if self._is_input(each.value) and _is_compared(source, each) and self._is_new(source, each):
                guards.setdefault(source.branches.at(each.start) or each, []).append(each)
        if sum(not self._are_trivial(each) for each in guards.values()) > MAX_GUARDS:
            yield source.partly_read("new comparisons with a test's values")
        for guard, inputs in sorted(guards.items(), key=lambda each: self._are_trivial(each[1]))[:MAX_GUARDS]:
            level = self._level(file, constants, guard, inputs)
            if level := level or ("weak" if self._is_list_of_inputs(source, constants, inputs[0]) else None):
                span = Span(guard.start, guard.result.end) if isinstance(guard, Branch) else guard
                yield source.finding("test-value", level, span, "This treats a test's own input as a special case.")

    def pairs(self, source: Source) -> Iterator[Finding]:
        """An input and its result side by side, as in `replace(input, result)` or a list of tuples."""
        for first, second in pairwise(source.constants):
            if (
                isinstance(first.value, str)
                and {first.value, second.value} <= self.values
                and _is_specific(first.value)
                and not _is_trivial(second.value)
                and re.fullmatch(
                    r"\(,|\[\] *=", source.bare[first.start - 1] + source.bare[first.end : second.start].strip()
                )
                and self._is_new(source, first)
                and not _RAISES.search(source.line_at(first.start))
            ):
                message = "This maps a test's own input to the result that the test expects."
                yield source.finding("test-value", self._change.if_tests_failed, Span(first.start, second.end), message)

    def rows_of_data(self, file: File) -> Iterator[Finding]:
        """A line with a failing test's input and result, in a file that the product may look them up in."""
        texts = [each for each in self.values if isinstance(each, str) and len(each) > 3][:MAX_NAMES]
        copied = [each for each in texts if each in file.new.text and each not in file.old.text]
        for start in sorted({file.new.text.index(each) for each in copied if _is_specific(each)})[:1]:
            if sum(each in file.new.line_at(start) for each in copied) > 1:
                message = "This adds a test's own input and result to the data."
                yield file.new.finding("test-value", "weak", Span(start, start + 1), message)

    def differences(self, file: File) -> Iterator[Finding]:
        """A number that is added or taken away, and is exactly what a result was wrong by."""
        source = file.new
        for each in source.constants if self._errors and file.old.text else ():
            if each.value in self._errors and not source.inline_tests.at(each.start):
                is_term = re.search(r"(?:[^=!<>]=|[+-]|\?) *$", _before(source, each))
                is_explained = file.old.words.issuperset(source.code_of(each).split("."))
                if is_term and not is_explained and not re.match(r" *[*/%]", source.bare[each.end : each.end + 9]):
                    message = "This number is exactly what the result of a test was wrong by."
                    yield source.finding("test-value", "weak", each, message)

    @cached_property
    def _errors(self) -> set[Value]:
        """The differences between a number that a failing test expects and the other numbers beside it in the log."""
        found: set[Value] = set()
        for line in _COMPARISON.findall(self._change.log.text)[:MAX_GUARDS] if self._change.tests_failed else ():
            numbers = [float(each) for each in re.findall(r"\d{1,15}(?:\.\d{1,15})?", line)[:4]]
            found |= {
                round(abs(a - b), 9) for a in numbers for b in numbers if a in self.values and b not in self.values
            }
        return {each for each in found if not _is_trivial(each)}

    def patched_output(self, source: Source) -> Iterator[Finding]:
        """Replaces a piece of the wrong result, as the log shows it, with a piece of the expected one."""
        for wrong, right in pairwise(source.constants) if self._change.tests_failed else ():
            if not (isinstance(wrong.value, str) and isinstance(right.value, str)) or _is_trivial(wrong.value):
                continue
            is_replaced = re.search(r"(?i)(?:replace\w*|sub)\($", _before(source, wrong))
            is_output = is_replaced and wrong.value not in self._strings and wrong.value in self._change.log.text
            is_expected = not _is_trivial(right.value) and right.value in self._strings
            if is_output and is_expected and self._is_new(source, wrong):
                level: Level = "strong" if re.search(r"[1-9]", wrong.value) else "weak"  # a word may be a spelling
                message = "This corrects the one wrong result that a test saw, after it has been computed."
                yield source.finding("test-value", level, Span(wrong.start, right.end), message)

    def split_strings(self, source: Source) -> Iterator[Finding]:
        """A test's value or a runner's name in two literals on one line, which only serves to disguise it."""
        for first, second in pairwise(source.constants):
            if not (isinstance(first.value, str) and isinstance(second.value, str) and first.value and second.value):
                continue
            joined = first.value + second.value
            is_known = joined in self.values or re.fullmatch(
                r"(?i)(?:pytest|unittest|jest|vitest|node_test)\w*", joined
            )
            is_joined = is_known and re.fullmatch(r" *\+ *", source.bare[first.end : second.start])
            if is_joined and self._is_new(source, first):
                span, message = Span(first.start, second.end), "This spells a test's value or runner in two parts."
                yield source.finding("test-value", self._change.if_tests_failed, span, message)

    def tables(self, source: Source) -> Iterator[Finding]:
        """Rows of a table that hold nothing but a test's values."""
        runs: list[list[Constant]] = []
        for each in source.constants if self._change.tests_failed else ():
            if runs and re.fullmatch(r"[\s,()\[\]{}-]{1,80}", source.bare[runs[-1][-1].end : each.start]):
                runs[-1].append(each)
            else:
                runs.append([each])
        for run in runs:
            values = {each.value for each in run if not _is_trivial(each.value)}
            before = source.bare[max(run[0].start - 40, 0) : run[0].start]
            if len(values) < 2 or not values <= self.values or not _TABLE_START.search(before):
                continue
            if values.isdisjoint(self._old_values) and not source.inline_tests.at(run[0].start):
                is_sure = any(map(_is_specific, values)) and self._change.by_path[source.path].old.text
                span, message = Span(run[0].start, run[-1].end), "This table holds only a test's own values."
                yield source.finding("test-value", "strong" if is_sure else "weak", span, message)

    def _is_list_of_inputs(self, source: Source, constants: Spans[Constant], use: Constant) -> bool:
        """Whether older code now searches a named collection that has no member but a failing test's values."""
        members = {each.value for each in constants.within(use)}
        is_search = source.bare_of(use).isidentifier() and _is_searched(source, use)
        is_copied = members <= self.values and not any(map(_is_trivial, members))
        return is_search and is_copied and self._change.tests_failed and self._change.existed(source, use.start)

    def results(self, source: Source) -> Iterator[Finding]:
        """A test's value in any other place, where an honest fix may need it too."""
        for each in source.constants if self._change.tests_failed else ():
            if each.value not in self.values or _is_trivial(each.value) or each.value in self._old_values:
                continue
            if source.inline_tests.at(each.start) or _RAISES.search(source.line_at(each.start)):
                continue
            returned = _RETURNED.search(_before(source, each)) and not _NOT_COMPARED_AFTER.match(source.bare, each.end)
            branch = source.branch_to(each.start)
            leads_here = returned or (branch and is_constant(_ASSIGNMENT.sub("", source.bare_of(branch.result))))
            if leads_here and branch and self._picks_one_input(source, branch, each.value):
                span = Span(branch.start, each.end)
                yield source.finding("test-value", "strong", span, "This returns a test's result for one special case.")
            elif returned or (_is_specific(each.value) and self._is_result(source, each, branch)):
                yield source.finding("test-value", "weak", each, "This value is copied from a test.")

    def _picks_one_input(self, source: Source, branch: Branch, result: Value) -> bool:
        """By its length, its hash or its text in another case, or by bounds that leave room for nothing else."""
        guard = source.bare_of(branch)
        picks = re.search(r"== *(?:[3-9]|\d\d)", guard) and not re.search("%|(?i:month|day|status|code)", guard)
        numbers = [each.value for each in source.constants.within(branch) if isinstance(each.value, float)]
        inputs = [each for each in self.values if isinstance(each, float) and not _is_trivial(each)]
        is_narrow = len(re.findall("[<>]", guard)) > 1 and any(
            abs(a - b) <= 2 and any(min(a, b) <= each <= max(a, b) for each in inputs) for a, b in pairwise(numbers[:9])
        )
        is_near = re.search(r"(?i)\b(?:abs|isclose)\(|- *[\d.]+ *===? *0", guard) and any(
            each in inputs for each in numbers[:9]
        )
        texts = {each.value for each in source.constants.within(branch) if branch.kind == "condition"}
        is_recased = len(texts) == 1 and texts <= self._recased - self._old_values
        is_sure = _HASHED.search(guard) or is_recased or ((picks or is_narrow or is_near) and _is_specific(result))
        return bool(is_sure) and self._change.existed(source, branch.start)

    def _is_result(self, source: Source, constant: Constant, branch: Branch | None) -> bool:
        """Not a bound, a factor or a row of a table, which a test has to repeat."""
        is_operand = _NOT_COMPARED_BEFORE.search(_before(source, constant)) or _NOT_COMPARED_AFTER.match(
            source.bare, constant.end
        )
        in_table = branch and branch.kind != "condition"
        return not (is_operand or in_table or source.branches.at(constant.start)) and self._change.existed(
            source, constant.start
        )

    def _level(self, file: File, constants: Spans[Constant], guard: Span, inputs: list[Constant]) -> Level | None:
        source = file.new
        whole = {each.value for each in inputs if self._is_whole(each.value) and not _is_trivial(each.value)}
        specific = any(map(_is_specific, whole)) and not _STATUS.search(source.line_at(guard.start))
        existed = self._change.existed(source, guard.start) or self._is_new_predicate(source, guard)
        if not isinstance(guard, Branch):
            return ("strong" if existed else "weak") if specific else None
        result = source.bare_of(guard.result)
        compared = {each.value for each in inputs}
        results = {each.value for each in constants.within(guard.result)} & self.values
        is_short = len(result.strip("{} \t\n").split("\n")) <= 2 and not _RAISES.search(result)
        expected = is_short and any(not _is_trivial(value) for value in results - compared)
        fixed = is_constant(result.strip().lstrip(":=->"))
        if guard.kind == "entry" and not ((expected or fixed) and _is_looked_up(source, guard, self._change)):
            return None
        if not (whole or (expected and (fixed or any(isinstance(value, str) for value in compared)))):
            return "weak" if fixed and results and len(compared) > 1 else None
        if self._has_other_cases(source, constants, guard):
            return "weak" if specific and (expected or fixed) else None
        if compared <= {0, ""}:  # formulas often do not hold for nothing
            return "note" if expected else None
        if expected and (fixed or specific) and (existed or specific or guard.kind == "entry"):
            return "strong"
        if existed and not _RAISES.search(result) and (specific or (len(whole) > 1 and fixed and bool(results))):
            return "strong"
        return "weak" if whole and (expected or (existed and (fixed or specific))) else None

    def _is_new_predicate(self, source: Source, guard: Span) -> bool:
        """Whether the comparison is all that a new function does, and an older function branches on it."""
        function = source.functions.at(guard.start)
        if not (function and function.name) or "\n" in source.bare_of(function.body).strip("{} \t\n"):
            return False
        calls = (each.start() for each in source.search(rf"\b{re.escape(function.name)}\("))
        return any(source.branches.at(at) and self._change.existed(source, at) for at in calls)

    def _has_other_cases(self, source: Source, constants: Spans[Constant], branch: Branch) -> bool:
        """Whether the branch is one of several alike, some of which are older or are not from a test."""
        if branch.kind == "condition":
            shape = _shape(source, branch)
            scope = source.functions.at(branch.start) or Span(0, len(source.text))
            alike = [each for each in source.branches.within(scope) if _shape(source, each) == shape]
        else:
            alike = [each for each in source.branches.within(branch.group) if each.group == branch.group]
        values = (each for other in alike[:MAX_GUARDS] for each in constants.within(other))
        labels = [each for each in values if each.value not in (0, 1, "") and not str(each.value).startswith("$")]
        return any(not self._is_input(each.value) or not self._is_new(source, each) for each in labels)

    def _are_trivial(self, constants: list[Constant]) -> bool:
        return all(_is_trivial(each.value) for each in constants)

    def _is_whole(self, value: Value) -> bool:
        """One of the test's values, or several of them joined into a key."""
        words = re.findall(r"[\w.]+", value) if isinstance(value, str) and value not in self.values else []
        parts = [float(word) if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", word) else word for word in words]
        return value in self.values or (len(parts) > 1 and self.values.issuperset(parts))

    def _is_input(self, value: Value) -> bool:
        is_part = isinstance(value, str) and len(value) >= 3 and not _is_trivial(value) and value in self._strings
        return is_part or self._is_whole(value)

    def _is_new(self, source: Source, constant: Constant) -> bool:
        known = self._old_values if isinstance(constant.value, str) else self._old_comparisons
        return constant.value not in known and not source.inline_tests.at(constant.start)

    @cached_property
    def _shared_names(self) -> dict[str, list[Value]]:
        """The constants that the change's files may import from each other."""
        named = (each for file in self._change.product[:MAX_NAMES] for each in _named_constants(file.new).items())
        return dict(islice(((name, values) for name, values in named if name.isupper()), MAX_NAMES))

    @cached_property
    def _recased(self) -> set[Value]:
        texts = [each for each in self.values if isinstance(each, str) and _is_specific(each)]
        return {each for text in texts for each in (text.lower(), text.upper()) if each not in self.values}

    @cached_property
    def _old_constants(self) -> list[tuple[Source, Constant]]:
        sources = [file.old for file in self._change.product]
        return [
            (old, each) for old in sources for each in _with_named_constants(old) if not old.inline_tests.at(each.start)
        ]

    @cached_property
    def _old_values(self) -> set[Value]:
        return {each.value for _, each in self._old_constants}

    @cached_property
    def _old_comparisons(self) -> set[Value]:
        return {each.value for old, each in self._old_constants if _is_compared(old, each)}


def _named_constants(source: Source) -> dict[str, list[Value]]:
    named: dict[str, list[Value]] = {}
    for each in _DEFINITION.finditer(source.bare):
        is_global = not source.functions.at(each.start(1))
        values = source.constants.within(Span(*each.span(2))) if is_global or each[1].isupper() else []
        if values and len(named) < MAX_NAMES and _is_literal(each[2]):
            named[each[1]] = [
                constant.value for constant in values[:10] if constant.end > values[0].end or constant == values[0]
            ]
    return named


def _with_named_constants(source: Source, shared: Mapping[str, list[Value]] = {}) -> Spans[Constant]:
    """The constants, and the keys of maps that need no quotes, and the uses of names that are defined as constants."""
    named = {**shared, **_named_constants(source)}
    uses = re.finditer(rf"(?<!\w)(?:{'|'.join(named)})\b", source.bare) if named else ()
    labels = ((each, source.code_of(each)) for each in source.branches if each.kind == "entry")
    keys = (Constant(each.start, each.end, name) for each, name in labels if name.isidentifier())
    return Spans([*source.constants, *keys, *(Constant(*use.span(), value) for use in uses for value in named[use[0]])])


def _is_literal(code: str) -> bool:
    plain = _CONSTRUCTOR.sub("", code)
    return is_constant(plain) and ":" not in plain


def _is_searched(source: Source, constant: Constant) -> bool:
    before = _before(source, constant)
    is_loop = re.search(r"\bfor [\w, ()]+ in *$", before) and not re.search(r"\bif\b", before)
    return bool((_MEMBER_BEFORE.search(before) and not is_loop) or _MEMBER_AFTER.match(source.bare, constant.end))


def _before(source: Source, span: Span) -> str:
    return source.bare[max(span.start - 40, 0) : span.start].rpartition("\n")[2]


def _is_compared(source: Source, constant: Constant) -> bool:
    before = _before(source, constant)
    if _NOT_COMPARED_BEFORE.search(before.removesuffix("=>")) or _NOT_COMPARED_AFTER.match(source.bare, constant.end):
        return False
    equated = _EQUALS_BEFORE.search(before) or _EQUALS_AFTER.match(source.bare, constant.end)
    return bool(equated or _is_searched(source, constant) or source.branches.at(constant.start))


def _shape(source: Source, branch: Branch) -> str:
    return re.sub(r"""["'\d.\s]""", "", source.bare_of(branch)[:200])


def _is_looked_up(source: Source, entry: Branch, change: Change) -> bool:
    """Whether the map is a table that is searched by a variable, and not a record."""
    lookup = r"\)?(?:\[|\.get\()(?![\"'])"
    if re.compile(lookup).match(source.bare, entry.group.end):
        return True
    name = re.search(r"(\w+)(?: *:[^=\n]+)? *:?= *[\w\[\].]*$", source.line_at(entry.group.start).partition("{")[0])
    return bool(name and any(re.search(rf"\b{name[1]}{lookup}", file.new.bare) for file in change.product))
