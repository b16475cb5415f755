"""Finds the paths in one bullet of a task's file list. A bullet starts with its paths, or else it is prose."""

import re

from singular_engine.errors import ConfigurationError
from singular_engine.recipes.paths import relative_path
from singular_engine.recipes.syntax import quoted

NOTHING = re.compile(r"(?:none|nothing|n/?a|no|tbd|null)(?![\w/-]|\.\w)|\W*$", re.IGNORECASE)

_MARKED = re.compile(r"""\**(?:`+([^`]+)`+|["“]([^"”]+)["”]|'([^']+)'|\[([^\]]+)\]\([^)]*\))\**""")
_BETWEEN = re.compile(r"[\s,;&+]*(?:and\s+)?")
_BOLD = re.compile(r"^\*\*([^*/][^*]*)\*\*")
_REMARK = re.compile(r" (?:-+ |[\u2013—(#]|<!--)|—|[:;](?: |$)")
_ENDS_PATH = re.compile(r"(?:\.[A-Za-z]\w{0,11}|[/*]|[A-Z][a-z]+file|LICENSE|README)$|^\.$")
_PROSE = re.compile(
    r"(?:an?|all|and|any|anything|as|but|do|e\.g\.?|every|everything|except|for|from|i\.e\.?|if|in|including|is|"
    r"never|no|not|of|only|or|other|outside|plus|see|the|to|under|when|where|which|with)",
    re.IGNORECASE,
)


def listed_paths(where: str, bullet: str) -> list[str]:
    written = _marked(bullet) or _bare(where, _BOLD.sub(r"\1", bullet).replace("\\_", "_"))
    return [relative_path(where, path) for path in written]


def _marked(text: str) -> list[str]:
    paths: list[str] = []
    position = 0
    while match := _MARKED.match(text, position):
        paths.append(next(filter(None, match.groups())).strip("`"))
        between = _BETWEEN.match(text, match.end())
        position = between.end() if between else match.end()
    return paths


def _bare(where: str, text: str) -> list[str]:
    first, *others = _REMARK.split(" ".join(text.split()), maxsplit=1)[0].split(", ")
    if NOTHING.match(first) and not re.fullmatch(r"[./*]+", first):
        return []
    if not (paths := _leading(where, first)):
        return []
    for other in (each.removeprefix("and ") for each in others):
        if " " in other or not re.search(r"[./]\w|/$", other):
            break
        paths += _leading(where, other)
    return paths


def _leading(where: str, text: str) -> list[str]:
    """A bare path may hold spaces, so its end is the first word that ends as a file or a folder does."""
    words = re.sub(r"(?<=\w)[.,]$|(?<=/),$|(?<=\w/)\.$", "", text).split(" ")
    if len(words) == 1:
        return [] if _PROSE.fullmatch(words[0]) else words
    end = next((index + 1 for index, word in enumerate(words) if _ENDS_PATH.search(word)), None)
    remark = next((index for index, word in enumerate(words) if _PROSE.fullmatch(word) or "`" in word), len(words))
    if end is not None and end <= remark:
        more = words[end : end + 1] == ["and"] and len(words) == end + 2 and _ENDS_PATH.search(words[-1])
        return [" ".join(words[:end]), *(words[-1:] if more else ())]
    if "/" not in words[0] or remark == 0:
        return []
    if end is not None:
        raise ConfigurationError(
            f"{where}: it is not clear where the path in {quoted(text)} ends. Put it in backticks."
        )
    return [" ".join(words[:remark])]
