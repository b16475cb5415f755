"""Picks out the values in an environment that must never be shown."""

import os
import re
from collections.abc import Mapping
from urllib.parse import unquote

from singular_engine.shim.redaction import SHORTEST_SECRET

_NAME = r"(?i)(?:KEY|TOKEN|SECRET|PASSWORD|(?:^|_)(?:PASSWD|PASS|PASSPHRASE|CREDENTIALS?|AUTH|PAT))$"
_NAME_PART = r"(?i)(?:^|_)(?:SECRET|PASSWORD|TOKEN|API_KEY)_(?!.*(?:FILE|PATH|DIR|URL|NAME|TYPE|LIMIT)$)"
# Treated as secrets, these would be blanked out of every log and would stop every change that uses the word.
_EVERYDAY = ("postgres", "password", "secret", "example", "default", "enabled", "disabled", "required", "optional")


def secret_values(environ: Mapping[str, str]) -> tuple[str, ...]:
    values: list[str] = []
    for name, value in environ.items():
        by_name = re.search(_NAME, name) or re.search(_NAME_PART, name)
        if by_name and not (value.startswith("/") and os.access(value, os.F_OK)):
            values.append(value)
        url = f"://{value}" if name.lower().endswith("_proxy") and "://" not in value else value
        for user, password in re.findall(r"://([^/\s:@]*):([^/\s]+)@", url):
            if password != user:
                values += (password, unquote(password))
        for password in re.findall(r"(?i)[?&]\w*password=([^&\s]+)", value):
            values += (password, unquote(password))
    return tuple(dict.fromkeys(each for each in values if len(each) >= SHORTEST_SECRET and each not in _EVERYDAY))
