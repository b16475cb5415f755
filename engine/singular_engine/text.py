"""Makes text from users, logs and agents safe to put in a prompt or a commit message."""

import re
import unicodedata

_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_BLANK_LETTERS = frozenset("\u034f\u115f\u1160\u3164\uffa0")
_CODE_SPAN_OR_COMMENT = re.compile(r"(?<![`\\])(`{1,3})(?!`)[^\n]{1,500}?(?<!`)\1(?!`)|<!--.*?(?:-->|\Z)", re.DOTALL)
_CI_SWITCH = re.compile(r"\[(?=\s*(?:(?:skip|no)[\s_-]*\w+|\w+[\s_-]*skip)\s*\])([^\]]*)\]", re.IGNORECASE)


def visible(text: str) -> str:
    """Drops what a reader would not see: colours, control and format characters, and variation selectors."""
    text = _COLOURS.sub("", text).replace("\r\n", "\n")
    return text.translate({ord(character): None for character in set(text) if _hidden(character)})


def spelt_out(code: str) -> str:
    """Shows each hidden character by its number, since in code a reviewer must see that it is there."""
    hidden = {ord(character): f"<U+{ord(character):04X}>" for character in set(code) if _hidden(character)}
    return code.replace("\r\n", "\n").translate(hidden)


def as_rendered(markdown: str) -> str:
    """What a maintainer saw of some Markdown: no hidden characters, and no HTML comments outside code."""
    from markdown_it import MarkdownIt

    text = visible(markdown)
    lines = text.split("\n")
    blocks = [token.map for token in MarkdownIt().parse(text) if token.type in ("fence", "code_block") and token.map]
    parts, position = [], 0
    for start, end in (*blocks, (len(lines), len(lines))):
        prose = "".join(f"{line}\n" for line in lines[position:start])
        parts.append(_CODE_SPAN_OR_COMMENT.sub(lambda match: match[0] if match[1] else "", prose))
        parts.extend(f"{line}\n" for line in lines[start:end])
        position = end
    return "".join(parts).strip()


def fenced(text: str, info: str = "") -> str:
    """A code block that nothing inside it can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{info}\n{text.removesuffix(chr(10))}\n{fence}"


def inert_line(text: str, limit: int) -> str:
    """One line for a title or a commit's subject, which mentions nobody, closes nothing and skips no CI."""
    line = " ".join(visible(text).split())
    line = _CI_SWITCH.sub(r"(\1)", line)
    line = re.sub(r"\*{3}NO_CI\*{3}|skip-checks:", "(skip)", line, flags=re.IGNORECASE)
    line = re.sub(r"@(?=\w)", "(at)", line)
    line = re.sub(r"#(?=\d)", "no. ", line)
    line = re.sub(r"\b(GH)-(?=\d)", r"\1 ", line, flags=re.IGNORECASE).replace("://", " ")
    return line if len(line) <= limit else f"{line[: limit - 1].rstrip()}…"


def shortened(text: str, limit: int) -> str:
    """At most about `limit` characters, saying so when some were left out. Redact first."""
    return text if len(text) <= limit else f"{text[:limit]}\n[{len(text) - limit} more characters left out]"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _hidden(character: str) -> bool:
    if character in "\n\t":
        return False
    selector = 0xFE00 <= ord(character) <= 0xFE0F or 0xE0000 <= ord(character) <= 0xE01EF
    return selector or character in _BLANK_LETTERS or unicodedata.category(character) in ("Cc", "Cf", "Cs")
