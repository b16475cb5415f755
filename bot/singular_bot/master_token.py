"""The token that opens the API, the metrics and the dashboard."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import SecretStr

from singular_bot.settings import AppSettings
from singular_engine import logs
from singular_engine.errors import ConfigurationError

VARIABLE = "SINGULAR_TOKEN"


@dataclass(frozen=True)
class MasterToken:
    value: str = field(repr=False)
    file: Path | None = None  # None when the operator set it

    @property
    def whereabouts(self) -> str:
        return str(self.file or VARIABLE)

    def added_to(self, settings: AppSettings) -> AppSettings:
        """As if the operator had set it, so that it is redacted wherever the environment's secrets are."""
        return settings.model_copy(update={"environ": settings.environ | {VARIABLE: self.value}})


def load_token(given: SecretStr | None, folder: Path) -> MasterToken:
    """The operator's, or else the state folder's own, which is made at the first call."""
    token = _kept(folder / "token") if given is None else MasterToken(given.get_secret_value().strip())
    if not token.value or not token.value.isprintable():
        raise ConfigurationError(f"{token.whereabouts} must be one line of text. Remove it to have a token generated.")
    logs.hide([token.value])
    return token


def _kept(file: Path) -> MasterToken:
    if not file.exists():
        for folder in (file.parent.parent, file.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:  # made with mode 0600
            draft.write(f"{secrets.token_hex(24)}\n")
            draft.flush()
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # another process was first, and its token stands
                file.hardlink_to(draft.name)
    return MasterToken(file.read_text("utf-8-sig", errors="replace").strip(), file)
