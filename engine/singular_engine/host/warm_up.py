"""Does slow first-time work while a local host has to wait anyway, so that no step of its one run pays for it."""

from importlib import import_module

from singular_engine import schemas
from singular_engine.agents import prompts
from singular_engine.gates import findings
from singular_engine.sandbox import spool
from singular_engine.store import ledger
from singular_engine.versions.pin import running_version


def for_first_step() -> None:
    """While the command that needs the host is still starting. This touches no file of the repository."""
    spool.start_fork_server()
    ledger.event_adapter()
    running_version()


def for_later_steps() -> None:
    """While the first install or gate runs."""
    schemas.validator("gate-result.v1")
    prompts.compile_templates("maker.md", "checker.md", "parts.md", "title.md")
    for module in ("ast_grep_py", "markdown_it"):
        import_module(module)
    findings.compile_patterns(".py", ".js")
