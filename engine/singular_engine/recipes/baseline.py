"""Reads the failures that a maintainer has acknowledged."""

import hashlib

from pydantic import ValidationError

from singular_engine.errors import ConfigurationError
from singular_engine.model.documents import GateBaseline
from singular_engine.model.gate import Baseline, Failure
from singular_engine.recipes.listing import Listing
from singular_engine.recipes.syntax import decode, parse_json, quoted

BASELINE_PATH = ".singular/gate-baseline.json"
MAX_BASELINE_BYTES = 1024 * 1024


def load_baseline(listing: Listing) -> Baseline | None:
    content = listing.settings(BASELINE_PATH)
    if content is None:
        return None
    data = parse_json(BASELINE_PATH, decode(BASELINE_PATH, content, MAX_BASELINE_BYTES))
    try:
        document = GateBaseline.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = quoted(".".join(map(str, problem["loc"]))) if problem["loc"] else "the content"
        raise ConfigurationError(
            f"{BASELINE_PATH}: {place} is wrong: {problem['msg']}. "
            "Correct it, or delete the file and run `singular gate baseline`."
        ) from None
    return Baseline(
        command_sha256=document.command_sha256,
        failures=tuple(Failure(signature=item.signature, title=item.title or "") for item in document.failures),
        sha256=hashlib.sha256(content).hexdigest(),
    )
