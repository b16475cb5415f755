"""A matrix's combinations, and the names that GitHub gives to its jobs."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from singular_engine.workflows.contexts import as_template
from singular_engine.workflows.errors import CannotRun
from singular_engine.workflows.expressions import to_text

MAX_COMBINATIONS = 256  # GitHub's own limit
MAX_NAME = 100
_MAX_COMPARISONS = 200_000  # of a combination with an entry of `exclude`
_CUT = "..."  # ends a name that GitHub has shortened
_HOLE = re.compile(r"\$\{\{ (.*?) \}\}", re.DOTALL)
_PLAIN_WORD = re.compile(r"\w[\w.+/-]*", re.ASCII)


@dataclass(frozen=True)
class Combination:
    values: dict[str, Any]
    named: tuple[str, ...]  # the keys in the job's name: not those that `include` adds to an existing combination


def combinations(matrix: Mapping[str, Any]) -> list[Combination]:
    axes = {key: values for key, values in matrix.items() if key not in ("include", "exclude")}
    excluded, included = (matrix.get(key) or [] for key in ("exclude", "include"))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise CannotRun(f"`{key}` in its matrix is not a list of values")
    if not all(isinstance(each, list) and all(isinstance(it, dict) for it in each) for each in (excluded, included)):
        raise CannotRun("`include` or `exclude` in its matrix is not a list of maps")
    too_many = CannotRun(f"its matrix has more than {MAX_COMBINATIONS} combinations")
    if math.prod(map(len, axes.values())) * (len(excluded) + 10) > _MAX_COMPARISONS:
        raise too_many
    every = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    original = [each for each in every if each and not any(_within(entry, each) for entry in excluded)]
    if len(original) > MAX_COMBINATIONS or len(included) > 4 * MAX_COMBINATIONS:
        raise too_many
    added = []
    for entry in included:
        fitting = [each for each in original if all(_within(entry[key], each[key]) for key in axes if key in entry)]
        for values in fitting:
            values.update({key: value for key, value in entry.items() if key not in axes})
        if not fitting:
            added.append(Combination(entry, tuple(entry)))
    if len(original) + len(added) > MAX_COMBINATIONS:
        raise too_many
    return [*(Combination(values, tuple(axes)) for values in original), *added] or [Combination({}, ())]


def with_values(name: str, values: list[Any]) -> str:
    """A template, since a value may be known only while the workflow runs."""
    shown = ", ".join(filter(None, _templates(values)))
    return f"{name} ({shown})" if shown else name


def shown_name(template: str) -> str:
    """What is not known yet is shown as `*`."""
    return _HOLE.sub("*", template)


def shortened(name: str) -> str:
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - len(_CUT)] + _CUT


def read_name(template: str, name: str) -> dict[str, str] | None:
    """The plain words that stand for the template's expressions in `name`. None when it is not that name."""
    first, *rest = _HOLE.split(template)
    if not rest:
        is_cut = name.endswith(_CUT) and len(name) >= MAX_NAME and template.startswith(name.removesuffix(_CUT))
        return {} if name == template or is_cut else None
    if not name.startswith(first):
        return None
    found, position = {}, len(first)
    for index in range(0, len(rest), 2):
        expression, following = rest[index : index + 2]
        end = len(name) - len(following) if index == len(rest) - 2 else name.find(following, position)
        if end < position or not name.startswith(following, end):
            return None
        if _PLAIN_WORD.fullmatch(word := name[position:end]) and ".." not in word:
            found[expression] = word
        position = end + len(following)
    return found


def _templates(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _templates(member)
    else:
        yield as_template(value)


def _within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, dict | list) or isinstance(whole, dict | list):
        return bool(part == whole)
    if isinstance(part, str) != isinstance(whole, str):  # GitHub compares a string with a number as numbers
        try:
            return float(part) == float(whole)
        except (TypeError, ValueError):
            pass
    return to_text(part).lower() == to_text(whole).lower()
