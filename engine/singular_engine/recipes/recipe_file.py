"""One recipe file: YAML frontmatter, then the goal."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from singular_engine.errors import ConfigurationError
from singular_engine.model.recipe import AgentChoice, CompletionPolicy, Provider, Recipe
from singular_engine.recipes.keys import AnyCase, Key, Positive, Text, only_known_keys
from singular_engine.recipes.syntax import decode, parse_yaml

MAX_RECIPE_BYTES = 64 * 1024
SLUG = r"[a-z0-9][a-z0-9._-]{0,63}"

_FENCE = re.compile(r"-{3,}")
_KIND_LINE = re.compile(rf"""^[ \t]*["']?kind["']?[ \t]*:[ \t]*["']?({SLUG})""", re.IGNORECASE | re.MULTILINE)

_FLAG = Key(bool, "`true` or `false`")
_AGENT = Key(dict[str, Any] | Text, "a provider, such as `{provider: auto}`")
_AGENT_KEYS = {
    "provider": Key(Annotated[Provider, AnyCase], "one of " + ", ".join(f"`{name}`" for name in Provider)),
    # A leading dash would reach the provider's command line as an option.
    "model": Key(Annotated[str, StringConstraints(pattern=r"^\w\S{0,199}$")] | None, "a model's name, without spaces"),
    "command": Key(Text | None, "the path of an executable"),
}
KEYS = {
    "kind": Key(
        Annotated[str, StringConstraints(pattern=f"^{SLUG}$"), AnyCase],
        "a slug of up to 64 letters, digits and hyphens, such as `update-docs`",
    ),
    "name": Key(Annotated[Text, Field(max_length=200)], "a title of up to 200 characters"),
    "maker": _AGENT,
    "checker": Key(_AGENT.shape, f"{_AGENT.expected}, or left out for no review"),
    "verify": Key(
        Annotated[Literal["auto"], AnyCase] | Annotated[tuple[Text, ...], Field(min_length=1)],
        '`auto` or a non-empty list of quoted shell commands, such as `["make test"]`',
    ),
    "readonly": Key(tuple[Text, ...], 'a list of quoted globs, such as `[".github/workflows/**"]`, or `[]`'),
    "maxTurns": Key(Annotated[int, Field(ge=1, le=1000)], "a whole number from 1 to 1000"),
    "maxCostUsd": Key(Positive, "a number of dollars above 0, such as `5` or `2.50`"),
    "maxMinutes": Key(Positive | None, "a number of minutes above 0, such as `90`"),
    "completionPolicy": Key(
        Annotated[CompletionPolicy, BeforeValidator(lambda name: "push" if name == "merge" else name), AnyCase],
        "`pr`, `push` or `commit-only`",
    ),
    "requireFailure": _FLAG,
    "requireNewTest": _FLAG,
    "requireCoverageGain": _FLAG,
    "testChanges": Key(Annotated[Literal["review", "allow"], AnyCase], "`review` or `allow`"),
    "plan": _FLAG,
}


def parse_recipe(path: str, content: bytes, default_kind: str) -> Recipe:
    settings, goal = _split(path, decode(path, content, MAX_RECIPE_BYTES))
    written = {"kind": default_kind} | only_known_keys(path, settings, KEYS)
    values = {name: KEYS[name].read(path, name, value) for name, value in written.items()}
    if values.pop("plan", False):
        raise ConfigurationError(
            f"{path}: `plan` is `true`, but this version of Singular cannot plan a task graph. "
            "Remove the key to run the goal as one task."
        )
    if not goal:
        raise ConfigurationError(f"{path}: the recipe has no goal. Write it below the closing `---` line.")
    for role in ("maker", "checker"):
        if role in values:
            values[role] = _agent(path, role, values[role])
    return Recipe.model_validate({"name": values["kind"], **values, "goal": goal, "source": path})


def apparent_kind(content: bytes) -> str | None:
    """The kind that a file was meant to have, though it may not parse."""
    match = _KIND_LINE.search(content[:MAX_RECIPE_BYTES].decode("utf-8-sig", errors="replace"))
    return match[1].lower() if match else None


def _split(path: str, text: str) -> tuple[dict[str, Any], str]:
    lines = [line.rstrip() for line in text.split("\n")]
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences or any(lines[: fences[0]]):
        raise ConfigurationError(
            f"{path}: the file does not start with frontmatter. Put the settings first, between two `---` lines."
        )
    if len(fences) < 2:
        raise ConfigurationError(f"{path}: the frontmatter is never closed. Add a `---` line before the goal.")
    start, end = fences[:2]
    settings = parse_yaml(path, "\n".join(lines[start + 1 : end]), first_line=start + 2)
    if not isinstance(settings, dict):
        raise ConfigurationError(f"{path}: the frontmatter must be `key: value` lines, such as `kind: fix`.")
    return settings, "\n".join(lines[end + 1 :]).strip()


def _agent(path: str, role: str, value: dict[str, Any] | str) -> AgentChoice:
    written = only_known_keys(path, {"provider": value} if isinstance(value, str) else value, _AGENT_KEYS, f"{role}.")
    values = {name: _AGENT_KEYS[name].read(path, f"{role}.{name}", item) for name, item in written.items()}
    if values.get("command") and values.setdefault("provider", Provider.COMMAND) is not Provider.COMMAND:
        raise ConfigurationError(
            f"{path}: `{role}.command` has no effect with the provider `{values['provider']}`. "
            "Remove it, or set `provider: command`."
        )
    return AgentChoice(**values)
