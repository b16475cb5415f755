"""The tools that a job's scripts use with no set-up step, because GitHub's hosted runners have them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from singular_engine.ecosystems.versions import installed_by, project_tool, tools_for
from singular_engine.model.files import Files
from singular_engine.model.job import Tool
from singular_engine.workflows.commands import without_expressions
from singular_engine.workflows.steps import Planned

_PYTHON = r"""["']?((?:pypy-?)?3\.\d+(?:\.\d+)?t?)(?![\w.])"""
_UV_INSTALL = r"python (?:install|pin)(?: [a-z=-]{1,40}(?= )){0,6}"  # with its options
_RUST = r"""["']?(stable|beta|nightly(?:-[\d-]+\d)?|1\.\d+(?:\.\d+)?)\b"""
# Where a script would have uv or rustup download a toolchain.
_DOWNLOADS = (
    ("python", re.compile(rf"\buvx? [^\n;&|]{{0,300}}?(?:{_UV_INSTALL}|--python|-p)[ =](?:python)?{_PYTHON}")),
    ("python", re.compile(rf"\bUV_PYTHON=(?:python)?{_PYTHON}")),
    (
        "rust",
        re.compile(rf"\brustup (?:toolchain |override )?(?:install|update|default|set|add|run)(?: --[\w-]+)* {_RUST}"),
    ),
    ("rust", re.compile(rf"\bcargo \+{_RUST}")),
)
_IMAGES = {
    **{name: (name,) for name in ("python", "node", "rust", "ruby", "php")},
    **dict.fromkeys(("openjdk", "eclipse-temurin", "amazoncorretto"), ("java",)),
    "golang": ("go",),
    "sdk": ("dotnet",),
    "maven": ("maven", "java"),
    "gradle": ("gradle", "java"),
}


def image_tools(image: str) -> tuple[Tool, ...]:
    """What stands in for a job's container. Empty for an image that is not a language's own."""
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    version = re.match(r"\d+(?:\.\d+)*", tag)
    first, *others = _IMAGES.get(name, ("",))
    tool = Tool(name=first, version=version[0] if version else "", origin=f"the image {image}")
    return (*(Tool(name=other) for other in others), tool) if first else ()


def implied_tools(
    planned: Sequence[Planned], env: Mapping[str, str], files: Files, from_image: Sequence[Tool]
) -> tuple[Tool, ...]:
    """For a first step, so that whatever a later set-up action provides comes before them on PATH."""
    set_up = [tool for each in planned for tool in each.step.tools]
    present = {tool.name for tool in from_image}
    found: dict[str, Tool] = {}
    asked: list[Tool] = []
    for each in planned:
        present |= {tool.name for tool in each.step.tools}
        scripts = [without_expressions(script) for script in each.scripts]
        present |= {name for script in scripts for name in installed_by(script)}
        for script in scripts:
            for tool in tools_for(files, script, each.folder):
                if tool.name not in present:
                    found.setdefault(tool.name, next((it for it in set_up if it.name == tool.name), tool))
        if scripts:
            asked += _downloaded(scripts[0], {**env, **each.step.env})
    had = {(tool.name, tool.version) for tool in (*set_up, *from_image)}
    asked = [tool for tool in dict.fromkeys(asked) if (tool.name, tool.version) not in had]
    replaced = {tool.name for tool in asked} & (found.keys() - {tool.name for tool in set_up})
    if "uv" in {tool.name for tool in set_up} and "python" not in present | found.keys() and not asked:
        found["python"] = project_tool(files, "python")
    return tuple(
        dict.fromkeys((*reversed(asked), *(it for it in found.values() if it.name not in replaced), *from_image))
    )


def _downloaded(script: str, env: Mapping[str, str]) -> Iterator[Tool]:
    script = re.sub(r"\$\{?(\w+)\}?", lambda variable: env.get(variable[1], "")[:100], script)
    if re.search(r"\buvx?\b", script):
        script += f"\nUV_PYTHON={env.get('UV_PYTHON', '')}"
    for name, pattern in _DOWNLOADS:
        yield from (Tool(name=name, version=version, origin="a script") for version in pattern.findall(script))
