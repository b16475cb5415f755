"""Divides an attempt's time between installs, the repository's commands, agents and the host's own work."""

import time

from singular_engine.agents.turn import COMMAND_NAME
from singular_engine.model.events import Timing
from singular_engine.steps.context import Attempt
from singular_engine.steps.fix import FIX
from singular_engine.steps.gate_run import GATE
from singular_engine.steps.project import INSTALL, OPTIONAL, TOOLCHAINS


def timing_of(attempt: Attempt) -> Timing:
    """From the moment that the attempt was given its slot, including the jobs that set up its checkout."""
    endings = (spool.result for spool in attempt.context.spool.existing())
    ran = [(name, ended.seconds) for ending in endings if ending for name, ended in ending.commands.items()]

    def seconds(*prefixes: str) -> float:
        return round(sum(taken for name, taken in ran if name.startswith(prefixes)), 3)

    install, commands, agent = (
        seconds(INSTALL, OPTIONAL + INSTALL, TOOLCHAINS),
        seconds(GATE, FIX),
        seconds(COMMAND_NAME),
    )
    host = max(time.time() - attempt.created_at - install - commands - agent, 0)
    return Timing(install=install, commands=commands, agent=agent, host=round(host, 3))
