"""Makes text from users, logs and agents safe to put in a prompt or a commit message."""

import re
import unicodedata
from collections.abc import Sequence

from singular_engine.shim.redaction import redact

_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BLANK_LETTERS = frozenset("\u034f\u115f\u1160\u3164\uffa0")
_JOINERS = ("\u200c", "\u200d")
# The flags of England, Scotland and Wales are the only emoji that are spelt with tag characters.
_FLAG_TAGS = frozenset(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{name}\x7f") for name in ("eng", "sct", "wls")
)
_OPENER = re.compile(r"<!--(?!-?>)")
_NUMBER = re.compile("\x01([0-9]+)\x01")
_MAX_SEARCHED = 5000  # characters of all paragraphs, since the search for code spans can be slow
_CI_SWITCH = re.compile(r"\[(?=\s*(?:(?:skip|no)[\s_-]*\w+|\w+[\s_-]*skip)\s*\])([^\]]*)\]", re.IGNORECASE)


def visible(text: str) -> str:
    """Drops what a reader would not see: colours, control and format characters, and variation selectors.

    A joiner or a selector stays where it is part of the spelling, as in Persian, Sinhala, Japanese names and emoji.
    """
    if text.isascii() and text.isprintable():
        return text
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    hidden = "".join(sorted(filter(_hidden, set(text))))
    if hidden.isascii():  # as in most logs, for which this is many times faster
        return text.translate(dict.fromkeys(map(ord, hidden)))
    return re.sub(f"[{re.escape(hidden)}]+", lambda run: run[0] if _is_spelling(run) else "", text)


def cleaned(text: str, secrets: Sequence[str]) -> str:
    """Text that is safe to store, post or show an agent. Hidden characters go first, as they could hide a secret."""
    text = redact(visible(text), secrets)
    bare = text.translate({ord(character): None for character in set(text) if _hidden(character)})
    return again if bare != text and (again := redact(bare, secrets)) != bare else text


def spelt_out(code: str) -> str:
    """Shows each hidden character by its number, since in code a reviewer must see that it is there."""
    hidden = {ord(character): f"<U+{ord(character):04X}>" for character in set(code) if _hidden(character)}
    return code.replace("\r\n", "\n").translate(hidden)


def as_rendered(markdown: str) -> str:
    """The Markdown as a maintainer saw it: without hidden characters, and without HTML comments outside code."""
    # Hidden characters go last, since dropping one can turn a line into a fence that the reader never had.
    text = re.sub(r"\r\n?", "\n", markdown.removeprefix("\ufeff")).replace("\x01", "\x02")
    # The parser reports no positions, so each `<!--` is tagged with its own position first.
    shown = _shown_openers(_OPENER.sub(lambda opener: f"<!--\x01{opener.start()}\x01", text))
    parts, position = [], 0
    for opener in _OPENER.finditer(text):
        if opener.start() >= position and opener.start() not in shown:
            parts.append(text[position : opener.start()])
            end = text.find("-->", opener.end())
            position = len(text) if end < 0 else end + len("-->")
    return visible("".join(parts) + text[position:]).strip()


def fenced(text: str, info: str = "") -> str:
    """A code block that nothing inside it can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{info}\n{text.removesuffix(chr(10))}\n{fence}"


def inert_line(text: str, limit: int, owner: str | None = None) -> str:
    """One safe line for a title or a commit subject. It mentions no user, closes no issue and does not skip CI.

    A zero-width space breaks each mention and reference, so the line reads as it was written. `@scope/name` can only
    mention a team of the repository's `owner`. If that is given, the names of other packages are not changed at all.
    """
    # Nothing below shrinks text to a quarter, and the first pattern is slow on a very long word.
    line = " ".join(visible(text).replace("://", " ").split())[: 4 * limit]
    line = _CI_SWITCH.sub(r"(\1)", line)
    line = re.sub(r"\*{3}NO_CI\*{3}|skip-checks:", "(skip)", line, flags=re.IGNORECASE)
    package = "" if owner is None else rf"(?!(?!{re.escape(owner)}/)[a-z0-9-]+/[a-z0-9])"
    active = rf"(?<![a-z0-9])@(?=\w){package}|(?<!(?<![\w/.-])[cf])#(?=\d)|\bGH(?=-\d)"  # but not C#11
    room = limit  # the cut comes first, since it can turn a package's name into a mention
    while len(inert := re.sub(active, "\\g<0>\u200b", abridged(line, room), flags=re.IGNORECASE | re.ASCII)) > limit:
        room -= 1
    return inert


def abridged(text: str, limit: int) -> str:
    """At most `limit` characters. Redact first."""
    return text if len(text) <= limit else f"{text[: limit - 1].rstrip()}…"


def clipped(text: str, limit: int) -> str:
    """At most `limit` bytes, which is what GitHub counts. Redact first."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: max(limit - 3, 0)].decode(errors="ignore") + "…"


def shortened(text: str, limit: int) -> str:
    """At most about `limit` characters, saying so when some were left out. Redact first."""
    return text if len(text) <= limit else f"{text[:limit]}\n[{len(text) - limit} more characters left out]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _shown_openers(numbered: str) -> set[int]:
    """The number of each `<!--` that opens no comment: it is in code, or its paragraph never closes it."""
    if "\x01" not in numbered:
        return set()
    from markdown_it import MarkdownIt

    shown, spans, remaining = [], MarkdownIt(), _MAX_SEARCHED
    for token in MarkdownIt().enable("table").disable("inline").parse(numbered):
        if token.type in ("fence", "code_block") or (token.type == "inline" and "-->" not in token.content):
            shown.append(token.content)
        elif token.type == "inline" and {"`", "\x01"} <= set(token.content) and len(token.content) <= remaining:
            remaining -= len(token.content)
            children = spans.parseInline(token.content)[0].children or ()
            shown += (child.content for child in children if child.type == "code_inline")
    return {int(number) for text in shown for number in _NUMBER.findall(text)}


def _is_spelling(run: re.Match[str]) -> bool:
    """Whether a run of hidden characters shapes its neighbours: one selector, one joiner, or one of each."""
    before, after = run.string[max(run.start() - 1, 0) : run.start()], run.string[run.end() : run.end() + 1]
    first, rest = run[0][0], run[0][1:]
    if first in _JOINERS:
        return not rest and not (before + after).isascii()
    if "\ufe00" <= first <= "\ufe0f":
        return rest in ("", "\u200d") and (not before.isascii() or after == "\u20e3")  # which makes a keycap
    if "\U000e0100" <= first <= "\U000e01ef":
        return not rest and bool(before) and unicodedata.name(before, "").startswith("CJK")
    return before == "\U0001f3f4" and run[0] in _FLAG_TAGS


def _hidden(character: str) -> bool:
    if character in "\n\t":
        return False
    selector = 0xFE00 <= ord(character) <= 0xFE0F or 0xE0000 <= ord(character) <= 0xE01EF
    return selector or character in _BLANK_LETTERS or unicodedata.category(character) in ("Cc", "Cf", "Cs")
