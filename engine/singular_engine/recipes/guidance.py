"""Gathers what a repository tells coding agents, for their prompts."""

import re

from singular_engine.errors import ConfigurationError
from singular_engine.recipes.listing import Listing

GUIDANCE_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_GUIDANCE_CHARACTERS = 32_000  # of each file

# One file often only points at the other: by an import line, or as a symbolic link, which git stores as its target.
_POINTER = re.compile(r"@?(\./)?(AGENTS|CLAUDE)\.md", re.IGNORECASE)


def load_guidance(listing: Listing) -> tuple[str, tuple[str, ...]]:
    """The text, and warnings about what was left out of it."""
    texts: dict[str, str] = {}
    warnings: list[str] = []
    for name in (name for wanted in GUIDANCE_FILES for name in listing.names("") if name.lower() == wanted.lower()):
        try:
            lines = (line.rstrip() for line in listing.text(name).split("\n"))
        except ConfigurationError as error:
            warnings.append(f"{error} Until then, agents do not see it.")
            continue
        text = "\n".join(line for line in lines if not _POINTER.fullmatch(line)).strip()
        if "\0" in text:
            warnings.append(f"{name}: the file is not UTF-8 text, so agents do not see it. Save it as UTF-8.")
        elif text and not any(_holds(earlier, text) for earlier in texts.values()):
            texts = {other: earlier for other, earlier in texts.items() if not _holds(text, earlier)} | {name: text}
    for name, text in texts.items():
        if len(text) > MAX_GUIDANCE_CHARACTERS:
            texts[name] = f"{text[:MAX_GUIDANCE_CHARACTERS]}\n\n[The rest of {name} is left out.]"
            warnings.append(f"{name}: agents see only its first {MAX_GUIDANCE_CHARACTERS:,} characters. Shorten it.")
    return "\n\n".join(f"From {name}:\n\n{text}" for name, text in texts.items()), tuple(warnings)


def _holds(whole: str, part: str) -> bool:
    return f"\n{part}\n" in f"\n{whole}\n"
