"""A stand-in for the maker that applies the real commit. It is an ordinary runner, so every proof applies to it."""

import shlex
from pathlib import Path

from singular_engine.backtest.cases import Rebuilt
from singular_engine.git.objects import Objects
from singular_engine.model.recipe import AgentChoice, Provider, Recipe

# The sandbox shows a runner no file but itself, so the commit's objects follow the script, as a pack. Git then writes
# the files, with their modes, links and line endings, through an index and an object store of the runner's own.
_SCRIPT = """#!/bin/sh
set -e
echo '{{"costUsd": 0}}' > "$SINGULAR_RUNNER_RESULT_FILE"
git={git}
scratch=$(mktemp -d)
mkdir "$scratch/info"
"$git" rev-parse --path-format=absolute --git-path objects > "$scratch/info/alternates"
cp -p "$("$git" rev-parse --git-path index)" "$scratch/index"
export GIT_OBJECT_DIRECTORY="$scratch" GIT_INDEX_FILE="$scratch/index"
LC_ALL=C tail -n +{first_line} "$0" | "$git" unpack-objects -q
"$git" read-tree -u --reset {commit}
exit
"""


def with_oracle(recipe: Recipe, objects: Objects, rebuilt: Rebuilt, runner: Path) -> Recipe:
    """Writes the runner. It has one answer, so it gets one turn, and no model checks or plans for it."""
    first_line = _SCRIPT.count("\n") + 1
    script = _SCRIPT.format(git=shlex.quote(objects.git.program), first_line=first_line, commit=rebuilt.fixed)
    wanted = f"{rebuilt.fixed}\n^{rebuilt.broken}\n".encode()
    runner.write_bytes(script.encode() + objects.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=wanted))
    runner.chmod(0o755)
    maker = AgentChoice(provider=Provider.COMMAND, command=str(runner))
    return recipe.model_copy(update={"maker": maker, "checker": None, "plan": False, "max_turns": 1})
