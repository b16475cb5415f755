"""A scripted agent for the `command` provider.

    runner = script(maker=[turn("echo 2 > answer", say="Fixed.")], checker=[verdict("approve")])

gives the text of an executable. Each role plays its turns in order and repeats the last. It counts them in its HOME,
which the host keeps for each task and role, so the script needs nothing outside the sandbox.
"""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Turn:
    shell: str
    say: str
    result: dict
    exit_code: int


def turn(shell="", *, say="Done.", cost=0.1, failure=None, retry_after=None, exit_code=0):
    """`shell` runs in the worktree with $PROMPT naming the prompt. What it writes to $MESSAGE is said after `say`."""
    result = {"costUsd": cost, "failureClass": failure or "none", "retryAfter": retry_after}
    return Turn(shell, say, {key: value for key, value in result.items() if value is not None}, exit_code)


def writes(files, **how):
    """A turn that writes these files. None deletes one."""
    commands = [
        f"rm -rf {shlex.quote(path)}"
        if text is None
        else f"mkdir -p {shlex.quote(str(Path(path).parent))}; printf %s {shlex.quote(text)} > {shlex.quote(path)}"
        for path, text in files.items()
    ]
    return turn("\n".join(commands), **how)


def verdict(word="approve", *, shell="", cost=0.05, **fields):
    answer = {"verdict": word, "rationale": "It does what was asked.", "goalAddressed": True, **fields}
    return turn(shell, say=json.dumps(answer), cost=cost)


def script(maker=(), checker=(), decider=(), architect=(), planners={}, tasks={}):  # noqa: B006
    """`planners` and `tasks` give the turns for a node's planner and a task's maker, by id."""
    roles = {
        **{f"planner/{node}": turns for node, turns in planners.items()},
        **{f"implementer/{task}": turns for task, turns in tasks.items()},
        "architect/*": architect,
        "implementer/*": maker or [turn()],
        "auditor/*": checker or [verdict()],
        "decider/*": decider or [turn(say='{"action": "park", "rationale": "It is going nowhere."}')],
    }
    cases = [
        f"{role}:{'*' if number == len(turns) else number})\n{_play(each)}\n;;"
        for role, turns in roles.items()
        for number, each in enumerate(turns, 1)
    ]
    return _SCRIPT.replace("@CASES@", "\n".join(cases))


def prompts(home, run_id, role="implementer", task="*"):
    """The prompts that a role was given, oldest first. `home` is $SINGULAR_HOME."""
    found = Path(home).glob(f"work/*/runs/{run_id}/{task}/homes/{role}/prompt-*")
    return [path.read_text() for path in sorted(found, key=lambda path: int(path.name.partition("-")[2]))]


def _play(each):
    return (
        f'printf %s {shlex.quote(each.say)} > "$MESSAGE"\n'
        f'printf %s {shlex.quote(json.dumps(each.result))} > "$SINGULAR_RUNNER_RESULT_FILE"\n'
        f"(\n:\n{each.shell}\n)\nexit {each.exit_code}"
    )


_SCRIPT = """#!/bin/bash
while [ $# -gt 0 ]; do
  case $1 in
    --prompt-file) PROMPT=$2 ;;
    --output-last-message) MESSAGE=$2 ;;
  esac
  shift 2
done
TURN=$(( $(ls "$HOME" | grep -c '^prompt-') + 1 ))
cp "$PROMPT" "$HOME/prompt-$TURN"
case $SINGULAR_RUNNER_ROLE/${SINGULAR_NODE_ID:-$SINGULAR_TASK_ID}:$TURN in
@CASES@
esac
"""
