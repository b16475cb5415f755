"""The commands that run in a checkout: those that set it up at a commit, and the repository's own commands and jobs."""

import hashlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from singular_engine.ecosystems.registry import ECOSYSTEMS, collect
from singular_engine.gates.install_inputs import affects_install
from singular_engine.git import transfer
from singular_engine.git.workspace import Checkout, submodule_urls
from singular_engine.model.gate import Gate
from singular_engine.model.job import Job, Tool
from singular_engine.sandbox.access import Access, PackageCache, Provided
from singular_engine.sandbox.host_programs import own_python
from singular_engine.sandbox.job_runner import job_argv
from singular_engine.shim.job import Command
from singular_engine.shim.redaction import encoded_forms
from singular_engine.steps.context import StepContext
from singular_engine.steps.shared_install import SharedInstall

INSTALL = "install"
COPY = "copy-from-store"
OPTIONAL = "optional-"
"""Starts the name of a command whose failure only leaves something missing, which the gate then shows."""
TOOLCHAINS = "toolchains"
Sharing = Literal["none", "take", "take-and-give"]
"""Whether a checkout may copy a stored install, and whether it stores one that it makes."""

_TIMEOUT_SECONDS = 600

# Where installers keep logins: small text files near the top of HOME, and hidden ones near the top of the checkout.
# Each is left as the install would have written it with the variables unset.
_REMOVE_SECRETS = r"""
printf '%s\n' "$SECRETS" > "$TMPDIR/secrets"
{
  find "$HOME" -maxdepth 5 -type f -size -128 -print0
  find . -maxdepth 3 -path '*/.*' ! -path ./.git -type f -size -128 -print0
} | xargs -0 grep -lsIF --null -f "$TMPDIR/secrets" -- /dev/null | while IFS= read -rd '' file; do
  IFS= read -rd '' text < "$file"
  while IFS= read -r secret; do text=${text//"$secret"/}; done < "$TMPDIR/secrets"
  chmod u+w "$file" && printf %s "$text" > "$file" || exit
done
"""
_PROGRAM_FOLDERS = collect(lambda each: each.program_folders)

# Jobs fetch, tag, stash and stage as they would in a clone. So each gets a temporary git folder, where
# the checkout's read-only one was. Its origin is the task's repository. Only a clone that is shallow can be deepened.
_OWN_GIT = r"""
git=$0 repo=$1 own=$2 commit=$3 shallow=$4; shift 4
mkdir -p "$own"/{objects/info,refs,hooks,info}
echo "$repo/objects" > "$own/objects/info/alternates"
echo "$commit" > "$own/HEAD"
for file in packed-refs shallow; do [ ! -e "$repo/$file" ] || cp "$repo/$file" "$own"; done
printf '[core]\nrepositoryformatversion = 0\n[gc]\nauto = 0\n[uploadpack]\nallowAnySHA1InWant = true\n' > "$own/config"
"$git" remote add origin "$repo"
[ -z "$shallow" ] || [ -e "$own/shallow" ] || "$git" rev-list --max-parents=0 HEAD > "$TMPDIR/roots"
[ ! -e "$TMPDIR/roots" ] || mv "$TMPDIR/roots" "$own/shallow"
"$git" read-tree HEAD
"$git" update-index -q --refresh > /dev/null || true
exec "$@"
"""


def prepare_checkout(
    context: StepContext,
    checkout: Checkout,
    commit: str,
    setup: Gate | Job,
    *,
    untouched: bool,
    sharing: Sharing = "take",
) -> list[Command]:
    """Reuses the checkout's install where it still fits, or else a stored one.

    No agent has changed an `untouched` commit. A caller that goes on after a failed install must not give it.
    """
    prewarm = install_script(setup)
    if _still_installed(checkout, commit, prewarm):
        (checkout.admin / "index.lock").unlink(missing_ok=True)  # of a git that died with an earlier attempt
        checkout.point_at(commit)
        return [check_out(context, "checkout", checkout, commit)]
    checkout.create_empty()
    checkout.point_at(commit)
    shared = SharedInstall(context, checkout, commit, setup, prewarm, untouched) if prewarm else None
    if shared and sharing != "none" and (copy := shared.restore_command(COPY)):
        record = checkout.record_install_command("record", commit)
        return [copy, check_out(context, "checkout", checkout, commit), record]
    commands = []
    if prewarm and context.install_secrets and not untouched:
        # An agent's manifest may run anything, so it gets no secrets. The original one fetches what needs them first.
        commands.append(check_out(context, "checkout-original", checkout, context.spec.untouched))
        first = _install(context, f"{OPTIONAL}install", checkout, setup, context.spec.untouched, untouched=True)
        commands += [replace(first, keep_going=True), *_remove_secrets(context, checkout)]
    commands += [check_out(context, "checkout", checkout, commit), *_submodules(context, checkout, commit)]
    if prewarm:
        commands.append(_install(context, INSTALL, checkout, setup, commit, untouched))
        commands += _remove_secrets(context, checkout) if untouched else ()
        commands.append(check_out(context, "restore", checkout, commit))  # an install may rewrite a lock file
    elif len(commands) == 1:  # nothing is installed, and the next use checks out again even if this checkout fails
        checkout.record_empty_install(commit)
        return commands
    commands.append(checkout.record_install_command("record", commit))
    if shared and sharing == "take-and-give" and (save := shared.save_command(f"{OPTIONAL}copy-to-store")):
        commands.append(replace(save, keep_going=True))
    return commands


def install_script(setup: Gate | Job) -> str | None:
    if isinstance(setup, Gate):
        return setup.prewarm
    return "\n".join(f"(cd {shlex.quote(step.cwd or '.')}\n{step.run}\n)" for step in setup.install) or None


def cache_for(context: StepContext, commit: str) -> PackageCache:
    """The package cache. Only code from the default branch may write to it."""
    trusted = context.spec.trusted_head and commit == context.spec.untouched
    return PackageCache(context.package_cache, writable=trusted)


def check_out(context: StepContext, name: str, checkout: Checkout, commit: str, **env: str) -> Command:
    writable = (checkout.tree, checkout.admin)
    return git_in(context, name, checkout, "read-tree", "-u", "--reset", commit, writable=writable, env=env)


def git_in(
    context: StepContext,
    name: str,
    checkout: Checkout,
    *arguments: str,
    writable: tuple[Path, ...] = (),
    readable: tuple[Path, ...] = (),
    env: Mapping[str, str] = {},
    through: Sequence[str] = (),
) -> Command:
    """Git on files that an agent or a gate could write, and so in the sandbox.

    `through` is a program that runs git. It gets git's path, and then the arguments.
    """
    git = context.workspace.git.program
    argv = (*through, git, *arguments)
    place = {"GIT_DIR": str(checkout.admin), "GIT_WORK_TREE": str(checkout.tree), "GIT_CONFIG_NOSYSTEM": "1"}
    command = Command(name, argv, str(checkout.tree), _TIMEOUT_SECONDS, {**place, **env}, output="raw")
    access = Access(
        writable=writable,
        readable=(checkout.tree, *_git_data(context, checkout), *readable),
        toolchains=not git.startswith(("/usr/", "/bin/")),
    )
    return context.sandbox.confine(command, access, context.spool)


def in_bash(context: StepContext, script: str) -> tuple[str, ...]:
    """The next argument becomes the script's $0."""
    return (context.sandbox.bash, "-e", "-o", "pipefail", "-c", script)


def _still_installed(checkout: Checkout, commit: str, prewarm: str | None) -> bool:
    install = checkout.install()
    if install is None:
        return False
    old, new = checkout.objects.files(install.commit), checkout.objects.files(commit)
    changed = [change.path for change in old.changes_to(new)]
    if old.submodules != new.submodules or (prewarm and affects_install(changed, new, prewarm)):
        return False
    return not checkout.built_from(install, changed) and checkout.remove_extra_files(install, commit)


def _install(
    context: StepContext, name: str, checkout: Checkout, setup: Gate | Job, commit: str, untouched: bool
) -> Command:
    secrets = context.install_secrets if untouched else {}
    command = Command(name, (install_script(setup) or "",), str(checkout.tree), longest_command(context), secrets)
    access = replace(project_access(context, checkout), cache=cache_for(context, commit))
    if isinstance(setup, Job):
        return job_command(context, command, checkout, access, setup, "install", commit)
    for each in ECOSYSTEMS:
        if each.fast_install and (fast := each.fast_install(command.argv[0])):
            command = replace(command, argv=(fast.script,))
            access = replace(access, readable=(*access.readable, *fast.programs))
    return project_command(context, command, checkout, access, setup.tools)


def _remove_secrets(context: StepContext, checkout: Checkout) -> Iterator[Command]:
    """Takes the install secrets out of files such as ~/.npmrc, which the maker and the gate can read later."""
    if secrets := sorted(encoded_forms(context.install_values), key=len, reverse=True):  # one may hold another
        env = {"SECRETS": "\n".join(secrets), "LC_ALL": "C"}
        argv = (context.sandbox.bash, "-c", _REMOVE_SECRETS)
        command = Command("forget-secrets", argv, str(checkout.tree), _TIMEOUT_SECONDS, env)
        access = replace(project_access(context, checkout), network="none", cache=None)
        yield context.sandbox.confine(command, access, context.spool)


def _submodules(context: StepContext, checkout: Checkout, commit: str) -> Iterator[Command]:
    """Checks out the submodules' files, with no git folder in which an agent could hide hooks or settings."""
    objects = context.workspace.objects
    urls = submodule_urls(objects, commit)
    submodules = objects.files(commit).submodules if urls else {}
    for number, (path, sha) in enumerate(submodules.items()):
        if not objects.has(sha):
            if (source := context.remote.submodule(path, urls.get(path, ""))) is None:
                continue
            fetch = transfer.fetch(f"{OPTIONAL}fetch-{number}", context.workspace.mirror, source, [sha])
            yield replace(fetch, keep_going=True)
        env = {"GIT_WORK_TREE": str(checkout.tree / path), "GIT_INDEX_FILE": str(checkout.admin / f"index-{number}")}
        yield replace(check_out(context, f"{OPTIONAL}submodule-{number}", checkout, sha, **env), keep_going=True)


def _git_data(context: StepContext, checkout: Checkout) -> tuple[Path, ...]:
    """What must be mounted read-only for `git diff` and `git log` to work in a checkout."""
    return (checkout.tree / ".git", context.workspace.objects.folder, context.workspace.mirror.folder / "objects")


def project_access(context: StepContext, checkout: Checkout) -> Access:
    """What the repository's own commands may reach."""
    return Access(
        writable=(checkout.tree,),
        readable=_git_data(context, checkout),
        home=checkout.home,
        network=context.spec.policy.config.network,
        toolchains=True,
        cache=PackageCache(context.package_cache),
    )


def project_command(
    context: StepContext, command: Command, checkout: Checkout, access: Access, tools: Sequence[Tool] = ()
) -> Command:
    """One of the repository's own shell commands. `command.argv` holds just its text."""
    provided = Provided.combine(own_tools(context, checkout, tools))
    argv = in_bash(context, "".join((provided.setup, *command.argv)))
    env = {"CI": "true", **context.spec.policy.config.env, **command.env}
    own = (str(Path(top, programs)) for top in (command.cwd, checkout.tree) for programs in _PROGRAM_FOLDERS)
    provided = replace(provided, path=(*own, *provided.path))
    return context.sandbox.confine(replace(command, argv=argv, env=env), access, context.spool, provided)


def job_command(
    context: StepContext,
    command: Command,
    checkout: Checkout,
    access: Access,
    job: Job,
    phase: Literal["install", "check"],
    commit: str,
    report_env: Mapping[str, str] = {},
) -> Command:
    """One phase of a job. `command` gives its name, its deadline and further variables."""
    folder = context.spool.folder / f"runner-{job_key(job)}-{command.name}"
    argv = runner_argv(context, folder, checkout, checkout.home, job, phase, commit, report_env)
    if context.settings.sandbox != "none":
        deepens = "yes" if any("--unshallow" in step.run for step in job.all_steps) else ""
        workspace = context.workspace
        git = (workspace.git.program, str(workspace.objects.folder), str(checkout.admin), commit, deepens)
        argv = (context.sandbox.bash, "-e", "-c", _OWN_GIT, *git, *argv)
    services = job.services or context.spec.policy.config.services
    access = replace(
        job_access(context, access, checkout, [job], folder),
        scratch=(checkout.admin,),
        services=services if phase == "check" else (),
    )
    env = {"CI": "true", **context.spec.policy.config.env, **command.env}
    servers = Provided(path=service_path(context, checkout, job))
    return context.sandbox.confine(replace(command, argv=argv, env=env), access, context.spool, servers)


def runner_argv(
    context: StepContext,
    folder: Path,
    checkout: Checkout,
    home: Path,
    job: Job,
    phase: Literal["install", "check"],
    commit: str,
    report_env: Mapping[str, str] = {},
) -> tuple[str, ...]:
    spec, toolchains = context.spec, context.toolchains
    github = {"sha": commit, "head_sha": commit, "base_sha": spec.base or spec.policy_commit or spec.head}
    return job_argv(
        folder,
        job,
        phase,
        workspace=checkout.tree,
        home=home,
        exchange=_exchange(context),
        bash=context.sandbox.bash,
        github=github,
        tools={tool: toolchains.provided(tool, home) for tool in job.tools if not toolchains.lacks(tool)},
        report_env=report_env,
    )


def job_access(context: StepContext, access: Access, checkout: Checkout, jobs: Sequence[Job], runner: Path) -> Access:
    """`access`, with what the runner in that folder needs for these jobs."""
    _exchange(context).mkdir(parents=True, exist_ok=True)
    tools = (tool for job in jobs for tool in job.tools if not context.toolchains.lacks(tool))
    mounts = (path for tool in tools for path in context.toolchains.provided(tool, checkout.home).mounts)
    return replace(
        access,
        writable=(*access.writable, _exchange(context)),
        readable=(*access.readable, *mounts, runner, *map(Path, own_python())),
        hosts=tuple(dict.fromkeys(host for job in jobs for host in job.hosts)),
    )


def job_key(job: Job) -> str:
    return hashlib.sha256(f"{job.workflow}\n{job.title}".encode()).hexdigest()[:8]


def install_toolchains(context: StepContext, gate: Gate) -> None:
    """Runs as a separate job, since its result decides what is mounted. `toolchain_problem` reports a failure."""
    earlier = context.earlier
    if not earlier.spool.started and (command := context.toolchains.install_command(TOOLCHAINS, gate.all_tools)):
        earlier.spool.launch(earlier.job([command]))
    earlier.spool.wait()


def toolchain_problem(context: StepContext, tools: Sequence[Tool]) -> str | None:
    missing = [tool for tool in tools if context.toolchains.lacks(tool)]
    if not missing:
        return None
    message = context.earlier.error_output(TOOLCHAINS).rpartition("\n")[2]
    return message or f"This host lacks {missing[0]}: {context.toolchains.source(missing[0])}."


def own_tools(context: StepContext, checkout: Checkout, tools: Sequence[Tool]) -> list[Provided]:
    """For the project's own commands, which use the operator's PATH directly and skip tools that are unavailable."""
    return [context.toolchains.provided(tool, checkout.home) for tool in tools if context.toolchains.is_installed(tool)]


def service_path(context: StepContext, checkout: Checkout, job: Job) -> tuple[str, ...]:
    """The folders with the programs of the job's database servers."""
    return Provided.combine(context.toolchains.provided(tool, checkout.home) for tool in job.service_tools).path


def longest_command(context: StepContext) -> float:
    """In seconds. No one command may outlast the whole run's budget."""
    policy = context.spec.policy
    return 60 * min(policy.config.gate_minutes, policy.recipe.max_minutes or policy.config.gate_minutes)


def _exchange(context: StepContext) -> Path:
    """Where one attempt's jobs leave their artifacts and outputs for each other."""
    return context.spool.throwaway / "exchange"
