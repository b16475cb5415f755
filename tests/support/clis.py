"""The pinned agent CLIs in tests/node_modules. No test may find one, or a key, by way of the ambient environment.

They are installed when a test first needs them, or ahead of time with `python -m tests.support.clis`.
"""

import fcntl
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import missing, require

PROVIDERS = ("claude", "codex", "gemini", "opencode")
KEYS = {
    "claude": "dummy-anthropic-key-0123456789",
    "codex": "dummy-openai-key-0123456789",
    "gemini": "dummy-gemini-key-0123456789",
}
KEYS["opencode"] = KEYS["claude"]

_PINS = Path(__file__).resolve().parents[1] / "package.json"
_MODULES = _PINS.with_name("node_modules")
_INSTALLED = _MODULES / ".installed-pins"
_TOOLS = ("sh", "bash", "env", "git", "node", "bwrap")


def install():
    """Does nothing once today's pins are installed. Parallel test workers wait for the first."""
    with _PINS.open() as pins:
        fcntl.flock(pins, fcntl.LOCK_EX)
        wanted = pins.read()
        if _INSTALLED.exists() and _INSTALLED.read_text() == wanted:
            return
        _npm("install", "--ignore-scripts", "--include=dev", "--no-package-lock", "--no-audit", "--no-fund")
        # These install scripts put native programs in place and try them, so they get none of our environment.
        with tempfile.TemporaryDirectory() as home:
            env = {"HOME": home, "PATH": bare_path(Path(home, "tools"), "ldd"), "npm_config_update_notifier": "false"}
            _npm("rebuild", "@anthropic-ai/claude-code", "opencode-ai", env=env)
        _INSTALLED.write_text(wanted)


def _npm(*arguments, env=None):
    done = subprocess.run([require("npm"), *arguments], cwd=_PINS.parent, env=env, capture_output=True, text=True)
    if done.returncode:
        missing(f"The set of pinned agent CLIs (npm said: {done.stderr[-500:]})", "python -m tests.support.clis")


def variables(models, *providers):
    """What points Singular at the pinned copies of these CLIs, and them at the scripted model server."""
    install()
    found = {}
    for provider in providers:
        found[f"SINGULAR_{provider.upper()}_BIN"] = str(_MODULES / ".bin" / provider)
        key, base_url, suffix = {
            "codex": ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
            "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
        }.get(provider, ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""))
        found |= {key: KEYS[provider], base_url: models.url + suffix}
    return found


def bare_path(folder, *extra):
    """A PATH of one new folder, with ordinary programs and no agent CLI, even if the system has one."""
    folder.mkdir(parents=True)
    for name in (*_TOOLS, "cat", "ls", "mkdir", "rm", "ln", "grep", "tr", "touch", "chmod", "uname", "sleep", *extra):
        (folder / name).symlink_to(Path(require(name)).resolve())
    return str(folder)


if __name__ == "__main__":
    install()
