"""Helpers that restore the test settings in a file, and keep its other changes, such as a new dependency."""

import json
import re
from collections.abc import Callable, Collection, MutableMapping
from dataclasses import dataclass
from typing import Any

Key = tuple[str, ...]
Restorer = Callable[[str, str], str]
"""Takes the old text and the new. Returns the new text with the old test settings."""


_BRACES = re.compile(r"""//[^\n]*|/\*.*?\*/|r(\#+)".*?"\1|"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])'|[{}]""", re.DOTALL)


@dataclass(frozen=True)
class JsonKeys:
    """Restores these dotted keys of a JSON manifest, its test scripts, and the other scripts that the gate runs."""

    keys: tuple[str, ...]
    scripts: Collection[str] = ()

    def __call__(self, old: str, new: str) -> str:
        scripts = [("scripts", name) for name in sorted({"pretest", "test", "posttest", *self.scripts})]
        return _document(json.loads, _json_text, [*(tuple(key.split(".")) for key in self.keys), *scripts], old, new)


def toml_keys(*keys: str) -> Restorer:
    def restore(old: str, new: str) -> str:
        import tomlkit

        return _document(tomlkit.parse, tomlkit.dumps, [tuple(key.split(".")) for key in keys], old, new)

    return restore


def _json_text(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"


def _document(parse: Callable[[str], Any], write: Callable[[Any], str], keys: list[Key], old: str, new: str) -> str:
    from tomlkit.exceptions import TOMLKitError

    try:
        before = parse(old.strip() or write({}))
    except (ValueError, TOMLKitError, RecursionError):
        before = {}  # fixing a broken manifest is a fix, and no runner ever read settings from it
        if old:
            return new
    try:
        after = parse(new.strip() and new)
        changed = [key for key in keys if value_at(before, key) != value_at(after, key)]
        for key in changed:
            _put(after, key, value_at(before, key))
        return write(after) if changed else new
    except (ValueError, TypeError, AttributeError, TOMLKitError, RecursionError):
        return old


def value_at(document: Any, key: Key) -> Any:
    for part in key:
        document = document.get(part) if isinstance(document, MutableMapping) else None
    return document.unwrap() if hasattr(document, "unwrap") else document


def _put(document: Any, key: Key, value: Any) -> None:
    for part in key[:-1]:
        if part not in document:
            document[part] = {}
        document = document[part]
    document.pop(key[-1], None)
    if value is not None:
        document[key[-1]] = value


def spans(find: Callable[[str], list[tuple[int, int]]], old: str, new: str) -> str:
    before, places = [old[start:end] for start, end in find(old)], find(new)
    if before == [new[start:end] for start, end in places]:
        return new
    if len(before) != len(places):
        return old
    for text, (start, end) in reversed(list(zip(before, places, strict=True))):
        new = new[:start] + text + new[end:]
    return new


def copy_spans(find: Callable[[str], list[tuple[int, int]]], origin: str, target: str) -> str:
    """`target`, with the spans of `origin` in place of its own, if `origin` has any."""
    if wanted := [origin[start:end] for start, end in find(origin)]:
        places = find(target)
        for index, (start, end) in reversed(list(enumerate(places))):
            target = target[:start] + "".join(wanted[index : index + 1]) + target[end:]
        target += "".join(f"\n{each}\n" for each in wanted[len(places) :])
    return target


def blocks(opening: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    return [(found.start(), _block_end(text, found.end())) for found in opening.finditer(text)]


def _block_end(text: str, start: int) -> int:
    if text[start : start + 1] != "{":
        return start + (text[start : start + 1] == ";")
    depth = 0
    for token in _BRACES.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return len(text)
