"""The pinned agent CLIs in tests/node_modules. No test may find one, or a key, by way of the ambient environment."""

from pathlib import Path

from tests.support.programs import missing, require

PROVIDERS = ("claude", "codex", "gemini", "opencode")
KEYS = {
    "claude": "dummy-anthropic-key-0123456789",
    "codex": "dummy-openai-key-0123456789",
    "gemini": "dummy-gemini-key-0123456789",
}
KEYS["opencode"] = KEYS["claude"]

_BIN = Path(__file__).resolve().parents[1] / "node_modules" / ".bin"
_TOOLS = ("sh", "bash", "env", "git", "node", "bwrap")


def variables(models, *providers):
    """What points Singular at the pinned copies of these CLIs, and them at the scripted model server."""
    found = {}
    for provider in providers:
        if not (_BIN / provider).exists():
            missing(f"The pinned {provider} CLI", "npm install --prefix tests --no-package-lock")
        found[f"SINGULAR_{provider.upper()}_BIN"] = str(_BIN / provider)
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
