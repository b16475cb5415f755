"""The job that the host sends to the shim, and its result. A job is sent through a pipe, so it may hold secrets."""

import os
import signal
import sys
from dataclasses import dataclass, field
from typing import Literal

MODEL_URL = "{singular-model-url}"
"""In a command's arguments and variables, a placeholder for the URL of its `ModelRoute`."""

# On a sandbox's own loopback, above the ephemeral port range.
PROXY_PORT = 61080
MODEL_PORT = 61081

OWN_PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8")
"""Starts the arguments of a command that runs one of our scripts. The user's modules and site hooks stay out."""

MIB = 1 << 20
Resource = Literal["memory", "processes", "disk"]


@dataclass(frozen=True)
class ModelRoute:
    """A model API that a command may call with a placeholder key. The proxy puts the real one in `header`."""

    upstream: str  # the base URL that MODEL_URL is forwarded to
    header: str
    value: str = field(repr=False)


@dataclass(frozen=True)
class Network:
    """What the proxy lets a command reach, and the host's own proxy and certificate settings."""

    hosts: tuple[str, ...] = ()  # "*" is every public host; with none, the command is offered no proxy
    private: tuple[str, ...] = ()  # the operator's exceptions to the address rule
    proxies: dict[str, str] = field(default_factory=dict, repr=False)  # the operator's, by "http", "https" and "no"
    ca_file: str | None = None
    ca_folder: str | None = None


@dataclass(frozen=True)
class Mounts:
    """A sandbox's file system. It is built as the command starts, since an earlier command may create its paths."""

    bwrap: str
    programs: tuple[str, ...]  # real paths of the system and the toolchains
    links: dict[str, str]  # the symbolic links that lead to them
    private: tuple[str, ...] = ()  # real paths that are emptied wherever a mount would show them
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    temp_bytes: int | None = None  # the size of each folder that is kept in memory; None if bubblewrap cannot set it
    has_python: bool = False  # ours, which `sandbox_init` needs


@dataclass(frozen=True)
class Layer:
    """A writable view of `base` whose changes go to `folder`: an overlay, or else a copy made there."""

    base: str
    folder: str
    overlay: bool


@dataclass(frozen=True)
class Limits:
    """The most that one attempt may use. Files in a sandbox's temporary folders count as memory and as disk."""

    memory_mb: int
    processes: int  # each thread counts, as it does for the kernel
    disk_mb: int
    cgroup: str | None = None  # in which the shim makes one for each command

    def exceeded(self, resource: Resource) -> str:
        """What follows "it was stopped because"."""
        amount, setting = {
            "memory": (f"{self.memory_mb} MB of memory", "MEMORY_MB"),
            "processes": (f"{self.processes} processes and threads", "PROCESSES"),
            "disk": (f"{self.disk_mb} MB of disk", "DISK_MB"),
        }[resource]
        return f"it went over the limit of {amount}. To allow more, raise SINGULAR_MAX_{setting} on the host."


@dataclass(frozen=True)
class Confinement:
    """What `Sandbox.confine` adds to a command."""

    mounts: Mounts | None = None  # None without a sandbox
    network: Network = Network()
    layer: Layer | None = None
    services: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()  # each one's start and readiness argv
    files: dict[str, str] = field(default_factory=dict)  # written for the command, inside the sandbox if there is one
    temp: str | None = None  # a folder to make for this command, with `home` and `tmp` in it, and to remove after
    limits: Limits | None = None
    written: tuple[str, ...] = ()  # the folders on disk in which what it writes counts towards the limit


@dataclass(frozen=True)
class Command:
    name: str  # unique in its job; names its files in the spool
    argv: tuple[str, ...]
    cwd: str
    timeout: float
    env: dict[str, str] = field(default_factory=dict, repr=False)  # the whole environment
    stdin: str | None = None  # a file
    # log: both streams in one file. stream: apart. Both are redacted and capped. raw: apart, and stdout untouched.
    output: Literal["log", "stream", "raw"] = "log"
    keep_going: bool = False  # the job goes on when this command fails
    ends_job_if_killed: bool = False  # in spite of `keep_going`
    lock: str | None = None  # a file held exclusively while the command runs
    model: ModelRoute | None = None
    confinement: Confinement = field(default=Confinement(), repr=False)


@dataclass(frozen=True)
class ShimJob:
    commands: tuple[Command, ...]
    secrets: tuple[str, ...] = field(default=(), repr=False)  # values to redact from output


@dataclass(frozen=True)
class CommandExit:
    """How one command ended. A signal's exit code is 128 plus its number."""

    exit_code: int
    seconds: float
    timed_out: bool = False
    problem: str | None = None  # the command never ran: no such program, the sandbox or a service did not start
    refused: tuple[str, ...] = ()  # why the proxy refused requests; the first few reasons
    exceeded: str | None = None  # it went over a limit, as `Limits.exceeded` says it
    retry_after: float | None = None  # seconds that the model's API asked for, and that the command was not told of

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and not self.timed_out and self.problem is None and self.exceeded is None

    @property
    def was_killed(self) -> bool:
        """By someone other than the shim, such as the kernel when the host is out of memory."""
        return self.exit_code == 128 + signal.SIGKILL and not (self.timed_out or self.problem or self.exceeded)


@dataclass(frozen=True)
class JobExit:
    """How a job ended. Commands that were not reached are absent."""

    commands: dict[str, CommandExit]
    seconds: float
    cancelled: bool = False
