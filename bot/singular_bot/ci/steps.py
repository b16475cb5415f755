"""Makes a gate command of a failed Actions step, or says why it cannot be one."""

import posixpath
import re
from collections.abc import Sequence

from singular_bot.ci.expressions import Context, NotLocal, render, render_script
from singular_bot.ci.workflow import StepDefinition, Variant, texts
from singular_bot.github.resources import Step
from singular_engine.model.gate import GateCommand

_OTHER_SYSTEM = re.compile(r"windows|macos", re.IGNORECASE)
_AT_COMMAND = r"(?:^|[;&|(])[ \t]*"
_NEEDS_THE_MACHINE = re.compile(_AT_COMMAND + r"(sudo|docker(?:-compose)?|podman|apt(?:-get)?|brew|gh)\s", re.MULTILINE)
_PUBLISHES = re.compile(r"\b((?:npm|pnpm|yarn|cargo|poetry|uv|hatch) publish|twine upload|git push)\b")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_STAND_INS = {  # for what the runner would have set
    "GITHUB_ENV": "/dev/null",
    "GITHUB_OUTPUT": "/dev/null",
    "GITHUB_PATH": "/dev/null",
    "GITHUB_STEP_SUMMARY": "/dev/null",
    "RUNNER_OS": "Linux",
}


def check_job(variant: Variant) -> None:
    """Raises `NotLocal` unless the job's steps can mean here what they mean on GitHub."""
    job = variant.job
    if job.environment:
        raise NotLocal("it deploys to an environment")
    if job.container:
        raise NotLocal("it runs in a container")
    if job.services:
        raise NotLocal("it needs service containers")
    for label in texts(job.runs_on):
        if "matrix." in label or "${{" not in label:
            runner = render(label, variant.context)
            if _OTHER_SYSTEM.search(runner):
                raise NotLocal(f"it runs on {runner}")


def find_step(variant: Variant, steps: Sequence[Step], index: int) -> StepDefinition:
    """GitHub lists skipped steps too, so the second step of a name is the file's second of that name."""
    name = steps[index].name
    named = [each for each in variant.job.steps if each.is_called(name, variant.context)]
    if not named:
        raise NotLocal("the workflow on the default branch has no such step")
    if len(named) != sum(step.name == name for step in steps):
        raise NotLocal("several steps in the workflow have that name")
    return named[sum(step.name == name for step in steps[:index])]


def gate_command(variant: Variant, step: StepDefinition) -> GateCommand:
    if not step.run:
        raise NotLocal(f"it is the action `{step.uses}`, not a command")
    levels = (step, variant.job.defaults.run, variant.workflow.defaults.run)
    shell = next((level.shell for level in levels if level.shell), "")
    if shell.partition(" ")[0] not in ("", "bash", "sh"):
        raise NotLocal(f"its shell is `{shell}`")
    cwd = _folder(variant, next((level.working_directory for level in levels if level.working_directory), "."))
    env, withheld = _environment(variant, step, cwd)
    script = render_script(step.run.strip(), {**variant.context, "env": env})
    if program := _NEEDS_THE_MACHINE.search(script) or _PUBLISHES.search(script):
        raise NotLocal(f"it runs `{program[1]}`")
    for name in _VARIABLE.findall(script):
        if name in _STAND_INS:
            env[name] = _STAND_INS[name]
        elif name in withheld or (name.startswith(("GITHUB_", "RUNNER_")) and name not in env):
            raise NotLocal(f"it uses `${name}`, which only GitHub knows")
    return GateCommand(run=_piping_as_actions(script, shell), cwd=cwd, env=env)


def chosen_toolchain(variant: Variant) -> str | None:
    """The tool version that the matrix picks. The gate has only the version that is installed here."""
    for step in variant.job.steps:
        inputs = step.inputs if isinstance(step.inputs, dict) else {}
        for name, value in inputs.items():
            if name.endswith(("-version", "toolchain")) and isinstance(value, str) and "matrix." in value:
                try:
                    return f"{name} {render(value, variant.context)}"
                except NotLocal:
                    return f"a {name} from its matrix"
    return None


def _folder(variant: Variant, template: str) -> str:
    folder = posixpath.normpath(render(template, _with_workspace(variant, ".")))
    if folder.startswith("/") or folder.partition("/")[0] == "..":
        raise NotLocal("its working directory is outside the repository")
    return "" if folder == "." else folder


def _environment(variant: Variant, step: StepDefinition, cwd: str) -> tuple[dict[str, str], set[str]]:
    """The variables, and the names of those left out. A step may do without the workflow's, but not its own."""
    env: dict[str, str] = {}
    withheld: set[str] = set()
    context = _with_workspace(variant, posixpath.relpath("/", f"/{cwd}"))
    for level in (variant.workflow, variant.job, step):
        if isinstance(level.env, str):
            if level.env:
                raise NotLocal("its variables are computed by GitHub")
            continue
        outer = {**context, "env": dict(env)}
        for name, template in level.env.items():
            try:
                value = render(template, outer)
            except NotLocal:
                if level is step:
                    raise
                env.pop(name, None)
                withheld.add(name)
                continue
            if _NAME.fullmatch(name) and "\0" not in value:
                env[name] = value
                withheld.discard(name)
    return env, withheld


def _with_workspace(variant: Variant, path: str) -> Context:
    return {**variant.context, "github": {"workspace": path}}


def _piping_as_actions(script: str, shell: str) -> str:
    """The gate runs `bash -e -o pipefail`. Actions adds pipefail only when the step asks for bash."""
    piped = "|" in script.replace("||", "")
    return f"set +o pipefail\n{script}" if piped and shell != "bash" and "pipefail" not in shell else script
