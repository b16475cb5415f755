"""The few `${{ … }}` expressions whose values the workflow file alone decides."""

import re
from collections.abc import Callable, Mapping
from typing import Any

Context = Mapping[str, Any]

_EXPRESSION = re.compile(r"\$\{\{(.{0,500}?)\}\}", re.DOTALL)
_PATH = re.compile(r"[A-Za-z_][\w-]*(?:\.[\w-]+)+")
_LITERAL = re.compile(r"'([^']*)'")
_INERT = re.compile(r"[\w .,:/@+=-]*", re.ASCII)  # means the same to a shell in quotes and out of them


class NotLocal(Exception):
    """Why a job or a step cannot be run here: a clause that follows "because"."""


def render(template: str, context: Context) -> str:
    return _substitute(template, lambda expression: _evaluate(expression, context))


def render_script(script: str, context: Context) -> str:
    """Actions pastes values into the script as code. Here a value gets in only if it is plain words."""

    def words(expression: str) -> str:
        value = _evaluate(expression, context)
        if not _INERT.fullmatch(value):
            raise NotLocal(f"the value of `{expression}` would be read as shell code")
        return value

    return _substitute(script, words)


def could_render_as(template: str, context: Context, text: str) -> bool:
    """Whether `text` fits the template, where an expression that we cannot evaluate stands for anything."""

    def value_or_gap(expression: str) -> str:
        try:
            return _evaluate(expression, context)
        except NotLocal:
            return "\0"

    first, *rest = _substitute(template, value_or_gap).strip().split("\0")
    if not rest:
        return text.strip() == first
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text[position:].endswith(rest[-1])


def _substitute(template: str, value_of: Callable[[str], str]) -> str:
    return _EXPRESSION.sub(lambda match: value_of(match[1].strip()), template)


def _evaluate(expression: str, context: Context) -> str:
    value = ""
    for term in map(str.strip, expression.split("||")):
        literal = _LITERAL.fullmatch(term)
        value = literal[1] if literal else _look_up(term, context)
        if value not in ("", "false"):
            break
    return value


def _look_up(path: str, context: Context) -> str:
    unknown = NotLocal(f"it uses `{path}`, which only GitHub knows")
    if not _PATH.fullmatch(path):
        raise unknown
    value: Any = context
    for name in path.lower().split("."):
        members = {key.lower(): each for key, each in value.items()} if isinstance(value, Mapping) else {}
        if name not in members:
            if path.lower().startswith("matrix.") and "matrix" in context:
                return ""  # a key that only some of the combinations have
            raise unknown
        value = members[name]
    if not isinstance(value, str) or "${{" in value:
        raise unknown
    return value
