"""Freezes everything that governs a run."""

from singular_engine.errors import ConfigurationError
from singular_engine.model.config import Config, Policy
from singular_engine.model.files import Files
from singular_engine.model.recipe import Provider, Recipe
from singular_engine.recipes.baseline import load_baseline
from singular_engine.recipes.catalogue import find_entry
from singular_engine.recipes.config import CONFIG_PATH, load_config, runner_path
from singular_engine.recipes.guidance import load_guidance
from singular_engine.recipes.listing import Listing


def load_policy(files: Files, kind: str, *, with_baseline: bool = True) -> Policy:
    """Raises `ConfigurationError`, or `UnknownKindError` when there is no such recipe."""
    listing = Listing(files)
    entry = find_entry(listing, kind)
    if entry.recipe is None:
        raise ConfigurationError(entry.error)
    config, config_warnings = load_config(listing)
    guidance, guidance_warnings = load_guidance(listing)
    return Policy(
        recipe=_with_commands(entry.recipe, config),
        config=config,
        baseline=load_baseline(listing) if with_baseline else None,
        guidance=guidance,
        warnings=entry.warnings + config_warnings + guidance_warnings,
    )


def _with_commands(recipe: Recipe, config: Config) -> Recipe:
    """`provider: command` takes its executable from the configuration when the recipe names none."""
    for role, choice in (("maker", recipe.maker), ("checker", recipe.checker)):
        if choice and choice.provider is Provider.COMMAND and not choice.command:
            command = runner_path(config)
            if command is None:
                raise ConfigurationError(
                    f"{recipe.source}: `{role}` has `provider: command` but no executable. "
                    f"Add `command: PATH` to it, or set `runner` to a path in {CONFIG_PATH}."
                )
            recipe = recipe.model_copy(update={role: choice.model_copy(update={"command": command})})
    return recipe
