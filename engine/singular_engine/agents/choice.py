"""Resolves `provider: auto`, and says why an agent cannot run before anything is spent on it."""

from pathlib import Path

from singular_engine.agents.programs import PACKAGES, UnusableAgentError, find_program, program_flaw
from singular_engine.agents.runner import NO_COMMAND
from singular_engine.errors import SingularError
from singular_engine.model.agent import Agent
from singular_engine.model.config import Config
from singular_engine.model.recipe import AgentChoice, Provider, Recipe
from singular_engine.settings import Settings

_RUNNER_NAMES = {name: provider for provider in PACKAGES for name in (provider.value, f"{provider}-run.sh")}


class NoProviderError(SingularError):
    """`auto` found no agent CLI that is installed and logged in."""


def choose(recipe: Recipe, config: Config, settings: Settings) -> tuple[Agent, Agent | None]:
    """The maker and the checker. A runner's path is left as it was written."""
    maker = _named(recipe.maker, config) or next(iter(_usable(recipe.maker, settings)), None)
    if maker is None:
        raise NoProviderError(_nothing_usable(recipe.maker, settings))
    if recipe.checker is None:
        return maker, None
    checker = _named(recipe.checker, config)
    if checker is None:
        others = (each for each in _usable(recipe.checker, settings) if each.provider is not maker.provider)
        checker = next(others, maker.model_copy(update={"model": recipe.checker.model}))
    return maker, checker


def obstacle(agent: Agent, settings: Settings) -> str | None:
    """Why the agent cannot run, with the fix. Nothing is started to find out."""
    if agent.provider is Provider.COMMAND:
        if not agent.command:
            return NO_COMMAND
        flaw = program_flaw(Path(agent.command), settings)
        return flaw and f"The runner {agent.command} {flaw}"
    try:
        find_program(agent.provider, settings)
    except UnusableAgentError as error:
        return str(error)
    return None


def _named(choice: AgentChoice, config: Config) -> Agent | None:
    if choice.provider is not Provider.AUTO:
        return Agent(provider=choice.provider, model=choice.model, command=choice.command)
    if not config.runner:
        return None
    if provider := _RUNNER_NAMES.get(config.runner.strip().lower()):
        return Agent(provider=provider, model=choice.model)
    return Agent(provider=Provider.COMMAND, model=choice.model, command=config.runner)


def _candidates(choice: AgentChoice) -> list[Agent]:
    return [Agent(provider=provider, model=choice.model) for provider in PACKAGES]


def _usable(choice: AgentChoice, settings: Settings) -> list[Agent]:
    return [agent for agent in _candidates(choice) if obstacle(agent, settings) is None]


def _nothing_usable(choice: AgentChoice, settings: Settings) -> str:
    obstacles = " ".join(filter(None, (obstacle(agent, settings) for agent in _candidates(choice))))
    return f"No coding agent is ready. Mend one of these, or set `runner` in singular.config.json. {obstacles}"
