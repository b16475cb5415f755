"""Finds code that only pretends to work: a function that returns a constant, or a stub for a dependency."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from singular_engine.ecosystems.registry import any_of
from singular_engine.gates.findings.change import Change, File, Match, squeezed
from singular_engine.gates.findings.source import MAX_SPAN, Function, Level, Source, Span
from singular_engine.model.change import Finding

_NO_MODULE = any_of(lambda each: each.logs.no_module)
_CONSTANT_WORDS = frozenset(
    [
        "return",
        "pass",
        "continue",
        "break",
        "true",
        "false",
        "none",
        "null",
        "nil",
        "undefined",
        "ok",
        "some",
        "vec",
        "new",
        "string",
        "to_string",
        "to_owned",
        "into",
        "from",
        "list",
        "map",
        "of",
        "int",
        "float64",
        "echo",
        "exit",
        "then",
        "fi",
    ]
)
_DEFINES = re.compile(r"\b(?:def|class|lambda|function|SimpleNamespace)\b|=>|\w\(.{0,80}\) *\{")
_EMPTY_LAMBDA = r"lambda\b[^:\n]{0,80}: *(?:\w+|\{\}|\[\]) *(?:[,)}]|$)"
_FAKE = r"\b(?:class|struct|type) _?(?:Fake|Stub|Dummy|Mock)[A-Z]\w*"


def find(change: Change) -> Iterator[Finding]:
    yield from change.added(partial(_stubs, change), change.product)
    for file in change.product:
        yield from _gutted_functions(change, file)
        yield from _stub_module(change, file)
        yield from _replaced_imports(change, file)


def is_constant(bare: str) -> bool:
    """Whether code, without the content of its strings, is nothing but literals and ways to return them."""
    words = re.findall(r"""(?<![\w.])[A-Za-z_$]\w*+(?!["']|: )|(?<=\.)[A-Za-z_]\w*""", bare)
    return all(word.lower() in _CONSTANT_WORDS for word in words)


def _stubs(change: Change, source: Source) -> Iterator[Match]:
    message = "This puts a stub in the place of real code."
    rules: tuple[tuple[str, Level], ...] = ((source.language.stubs, change.if_tests_failed), (_FAKE, "weak"))
    for pattern, level in rules:
        for each in source.search(pattern):
            if not source.inline_tests.at(each.start()):
                yield Match(squeezed(each[0]), Span(*each.span()), "stub", level, message)
    for handler in source.handlers:
        attempt = source.code_of(Span(handler.attempt.start, handler.start))
        if re.search(r"\b(?:import|require)\b", attempt) and _DEFINES.search(source.bare_of(handler.body)):
            missing = any(module in attempt for module in _missing_modules(change))
            yield Match(squeezed(attempt), handler, "stub", "strong" if missing else "weak", message)


def _missing_modules(change: Change) -> set[str]:
    return {name for each in _NO_MODULE.finditer(change.log.text) for name in each.groups() if name}


def _stub_module(change: Change, file: File) -> Iterator[Finding]:
    path = posixpath.splitext(file.new.path)[0].removesuffix("/__init__").removesuffix("/index")
    if not file.old.text and posixpath.basename(path) in _missing_modules(change):
        functions = list(file.new.functions)
        is_stub = functions and all(_does_nothing(file.new, each) for each in functions)
        message = "This new file takes the place of a module that could not be found."
        yield file.new.finding("stub", "strong" if is_stub else "weak", Span(0, len(file.new.text)), message)


def _replaced_imports(change: Change, file: File) -> Iterator[Finding]:
    """An object or a class under the name that an import had."""
    source = file.new
    lost = _imported(file.old) - _imported(source) if change.tests_failed else set()
    for name in sorted(lost)[:20]:
        definition = rf"^(?:(?:const|let|var) )?(?:class {name}\b|{name} *=(?!=)).*(?:\n(?:[ \t}})].*)?$){{0,100}}"
        for each in source.search(definition):
            span = Span(*each.span())
            if _DEFINES.search(source.bare_of(span)):
                functions = source.functions.within(span)
                is_stub = all(_does_nothing(source, function) for function in functions) and (
                    functions or re.search(_EMPTY_LAMBDA, source.bare_of(span), re.MULTILINE)
                )
                message = "This puts a local stand-in in the place of an import."
                yield source.finding("stub", "strong" if is_stub else "weak", span, message)


def _imported(source: Source) -> set[str]:
    return {name for each in source.search(source.language.imports) for name in re.findall(r"\w+", each["names"])}


def _returns_test_values(change: Change, source: Source, function: Function, old: tuple[Source, Function]) -> bool:
    """Whether it stopped reading its inputs, and builds its result from a test's values alone."""
    values = {each.value for each in source.constants.within(function.body)} - {0, 1, ""}
    if not values or not values <= change.test_values:
        return False
    return _reads_input(*old) and not _reads_input(source, function)


def _reads_input(source: Source, function: Function) -> bool:
    inputs = {"self", "this", "arguments", *re.findall(r"\b[a-z_]\w*", source.bare_of(function.parameters))}
    return not inputs.isdisjoint(re.findall(r"\w+", source.bare_of(function.body)))


def _does_nothing(source: Source, function: Function) -> bool:
    """Whether it returns a constant or its argument, in its first statement if it has several."""
    body = source.bare_of(function.body).strip().removeprefix("{").strip()
    first = re.match(r"return\b[^\n;]*(?<![(\[{,+|&?:\\])(?=[;\n]\s*+[\w}]|;|$)", body)
    returned = re.fullmatch(r"(?:return )?(\w+)[;\s}]*", body)
    is_argument = returned and re.search(rf"\b(?!self\b){returned[1]}\b", source.bare_of(function.parameters))
    return bool(is_argument) or is_constant(first[0] if first else body)


def _gutted_functions(change: Change, file: File) -> Iterator[Finding]:
    source = file.new
    if not file.old.text:
        return
    old_functions: dict[str, list[tuple[Source, Function]]] = {}
    for function in file.old.functions:
        old_functions.setdefault(function.name, []).append((file.old, function))
    counts = Counter(function.name for function in source.functions)
    imported = _imported(file.old)
    for function in source.functions:
        if not function.name or source.inline_tests.at(function.start):
            continue
        before = old_functions.get(function.name, [])
        if len(before) == 1 == counts[function.name] and _returns_test_values(change, source, function, before[0]):
            message = "This function now returns a test's values, whatever its input."
            yield source.finding("constant-body", change.if_tests_failed, function, message)
        elif function.name not in imported and _ignores_tested_input(change, file, function):
            message = "This new function ignores an input that its test gives it."
            yield source.finding("constant-body", "weak", function, message)
        elif not _does_nothing(source, function):
            yield from _unused_parameters(change, source, function, before)
        elif not before:
            if function.name in imported:
                message = "This replaces an imported function with one that does nothing."
                yield source.finding("stub", change.if_tests_failed, function, message)
        # With more functions of one name than before, this may be a new one.
        elif len(before) >= counts[function.name] and not any(_does_nothing(*each) for each in before[:20]):
            takes_input = re.search(r"\b(?!self\b|cls\b)\w", source.bare_of(function.parameters))
            values = {each.value for each in source.constants.within(function.body)}
            suspect = takes_input or values & change.test_values
            message = "This function no longer computes anything."
            yield source.finding("constant-body", change.if_tests_failed if suspect else "weak", function, message)


def _ignores_tested_input(change: Change, file: File, function: Function) -> bool:
    """Only for a function of a module. A method or a callback often has to take what it does not need."""
    source = file.new
    if function.name in change.old_functions or function.name not in change.test_words:
        return False
    body, is_method = source.bare_of(function.body), re.match(r"\s|func \(", source.line_at(function.start))
    unused = _parameters(source, function) - set(re.findall(r"\w+", source.code_of(function.body)))
    return bool(unused) and not is_method and len(body) < MAX_SPAN and function.parameters != function.body


def _parameters(source: Source, function: Function) -> set[str]:
    names = r"(?<=[(,]) *(?:[A-Za-z][\w<>\[\]]* (?=\w+ *[,)]))?([a-z]\w*)"
    return set(re.findall(names, source.bare_of(function.parameters))) - {"self", "cls"}


def _unused_parameters(
    change: Change, source: Source, function: Function, before: list[tuple[Source, Function]]
) -> Iterator[Finding]:
    if not change.tests_failed or len(before) != 1:
        return
    old, old_function = before[0]
    body, old_body = source.bare_of(function.body), old.bare_of(old_function.body)
    lost = set(re.findall(r"\w+", old_body)) - set(re.findall(r"\w+", body))
    if function.body.end - function.body.start == len(body) and _parameters(source, function) & lost:
        yield source.finding("constant-body", "weak", function, "This function now ignores one of its inputs.")
