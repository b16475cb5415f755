"""The one sandbox for agents, gates, installs and git: turns what a command may reach into a confined command."""

import os
import re
import shutil
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from singular_engine.config.settings import Settings, secret_values
from singular_engine.errors import ConfigurationError
from singular_engine.sandbox.access import Access, Provided, cache_variables, has_option, throwaway_layer
from singular_engine.sandbox.host_programs import (
    HostMounts,
    Indexes,
    operator_home,
    own_python,
    search_path,
)
from singular_engine.sandbox.limits import limits_for
from singular_engine.sandbox.spool import Spool
from singular_engine.shim.files import SYSTEM_PATH
from singular_engine.shim.job import MIB, PROXY_PORT, Command, Confinement, Layer, Limits, Mounts, Network, ShimJob
from singular_engine.shim.mounts import HOME, UID, beneath, resolve_links
from singular_engine.shim.proxy import is_entry

_SETTINGS_FOLDER = "/etc/singular"
_LIMITS_SECONDS = 1
_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0,.localhost,sandbox"


class Sandbox:
    def __init__(self, settings: Settings, private: tuple[Path, ...] = ()) -> None:
        self._settings = settings
        self._environ = settings.environ
        self._secrets = secret_values(settings.environ)
        self._limits: tuple[float, Limits] | None = None  # with the time when they were worked out
        self._private = tuple(str(path.resolve()) for path in (settings.home, *private))
        self._programs: dict[bool, tuple[list[int], HostMounts]] = {}
        self._scan_lock, self._probe_lock = threading.Lock(), threading.Lock()
        self._works = settings.sandbox == "none"

    @property
    def bash(self) -> str:
        chosen = self._settings.bash_bin
        if chosen and not (chosen.is_file() and os.access(chosen, os.X_OK)):
            raise ConfigurationError(f"SINGULAR_BASH_BIN is {chosen}, which is not an executable file.")
        if found := str(chosen.absolute()) if chosen else self._system_program("bash"):
            return found
        raise ConfigurationError("bash is not on PATH. Install it, or set SINGULAR_BASH_BIN.")

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=":".join(search_path(self._environ)))

    def secrets(self) -> tuple[str, ...]:
        """The values in the operator's environment that must never be shown."""
        return self._secrets

    def environment(self) -> str:
        """A text that changes with the programs, variables and package indexes that an install is given."""
        programs = self._current_programs(toolchains=True)
        settings = (self._settings.sandbox, self._settings.sandbox_hosts)
        return ascii((self._programs[True][0], programs.paths, programs.variables, programs.indexes, settings))

    def problem(self) -> str | None:
        """Why no command can be confined here, and what to do about it."""
        try:
            self._private_hosts()
            self._current_programs(toolchains=True)
        except ConfigurationError as error:
            return str(error)
        with self._probe_lock:
            return self._bwrap_problem()

    def start_probe(self) -> threading.Thread:
        """So that `problem` need not wait for it. If this fails, `problem` probes again and reports the cause."""

        def probe() -> None:
            with suppress(OSError):
                self.problem()

        (thread := threading.Thread(target=probe, name="probe", daemon=True)).start()
        return thread

    def confine(self, command: Command, access: Access, spool: Spool, tools: Provided | None = None) -> Command:
        """`command`, able to reach only `access` and `tools`. Its own variables are added to a clean environment."""
        tools = tools or Provided()
        access = replace(access, readable=(*access.readable, *tools.mounts))
        bwrap = self._bwrap()
        programs = self._current_programs(access.toolchains)
        # Short, whatever the spool's depth, because programs put Unix sockets in their temp folder.
        temp = None if bwrap else f"/tmp/singular-{os.urandom(8).hex()}"
        settings_folder = f"{temp}/settings" if temp else _SETTINGS_FOLDER
        if access.home:
            access.home.mkdir(0o700, parents=True, exist_ok=True)
        layer, cache_env = self._cache(access, spool, bwrap)
        env = {
            "HOME": str(access.home.absolute() if access.home else f"{temp}/home" if temp else HOME),
            "TMPDIR": f"{temp}/tmp" if temp else "/tmp",
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            "USER": self._environ.get("USER", "singular") if temp else "singular",
            **programs.indexes.env(settings_folder),
            **cache_env,
            **programs.variables,
            **self._proxy_variables(access, sandboxed=bool(bwrap)),
            **tools.env,
            **command.env,
        }
        env["PATH"] = ":".join((*dict.fromkeys(tools.path), env["PATH"]))
        files = {f"{settings_folder}/{name}": text for name, text in programs.indexes.files.items()}
        if bwrap:
            files |= _identity(env["HOME"], access) | programs.indexes.fixed_files
        services = tuple(((self.bash, "-c", each.command), (self.bash, "-c", each.ready)) for each in access.services)
        limits = self._current_limits()
        confinement = Confinement(
            mounts=self._mounts(bwrap, programs, command, access, limits) if bwrap else None,
            network=self._network(access, programs.indexes),
            layer=layer,
            services=services,
            files=files,
            temp=temp,
            limits=limits,
            written=(*_writable(access), *filter(None, (temp, layer.folder if layer else None))),
        )
        return replace(command, env=env, confinement=confinement)

    def _current_limits(self) -> Limits:
        """They follow the free disk space, but need not be worked out for each command of a job."""
        if not self._limits or time.monotonic() - self._limits[0] > _LIMITS_SECONDS:
            self._limits = time.monotonic(), limits_for(self._settings)
        return self._limits[1]

    def _bwrap_problem(self) -> str | None:
        if self._works:
            return None
        if sys.platform != "linux":
            return _not_linux(sys.platform)
        if not self._system_program("bwrap"):
            return f"The sandbox needs bubblewrap, and `bwrap` is not on PATH. {_INSTALL} {_OPT_OUT}"
        with tempfile.TemporaryDirectory(prefix="singular-probe-") as folder:
            spool = Spool(Path(folder))
            probe = Command("probe", ("/bin/sh", "-c", ":"), cwd="/", timeout=30)
            spool.launch(ShimJob((self.confine(probe, Access(network="public"), spool),)))
            result = spool.wait()
        if result and result.commands["probe"].ok:
            self._works = True
            return None
        cause = (result and result.commands["probe"].problem) or "The sandbox did not run a trial command."
        return "\n".join((cause, _APPARMOR, _DOCKER, _KERNEL, _OPT_OUT))

    def _bwrap(self) -> str | None:
        if self._settings.sandbox == "none":
            return None
        if found := self._system_program("bwrap"):
            return found
        raise ConfigurationError(self._bwrap_problem())

    def _system_program(self, name: str) -> str | None:
        return self.which(name) or (None if "PATH" in self._environ else shutil.which(name, path=SYSTEM_PATH))

    def _current_programs(self, toolchains: bool) -> HostMounts:
        """Scanning PATH is slow, so it is cached until a folder on it changes. A new tool needs no restart."""
        folders = search_path(self._environ) if toolchains else ()
        stamp = [Path(each).stat().st_mtime_ns for each in folders if os.access(each, os.F_OK)]
        with self._scan_lock:  # or tasks that start together would each scan PATH
            if toolchains not in self._programs or self._programs[toolchains][0] != stamp:
                self._programs[toolchains] = (stamp, self._find_programs(toolchains))
            return self._programs[toolchains][1]

    def _find_programs(self, toolchains: bool) -> HostMounts:
        host = HostMounts(self._environ, self._private)
        if bash := self._settings.bash_bin or self.which("bash"):
            host.show_program(str(Path(bash).absolute()))
        if not toolchains:
            host.variables["PATH"] = SYSTEM_PATH
            return host
        host.show_toolchains()
        for mount in self._settings.sandbox_mounts:
            host.show(self._mountable(mount), even_home=True)
        for name in self._settings.sandbox_env:
            if re.search(r"[\s=:;$]", name):  # not quoted, since a value may have been given with it
                raise ConfigurationError(
                    "SINGULAR_SANDBOX_ENV takes only names of variables, with commas between them."
                )
        passed = {name: self._environ[name] for name in self._settings.sandbox_env if name in self._environ}
        host.variables = {"PATH": ":".join(host.path), **host.variables, **passed}
        return host

    def _mountable(self, mount: str) -> str:
        path = re.sub(r"^~(?=/|$)", lambda _: str(operator_home(self._environ)), mount)
        if not path.startswith("/") or not os.access(path, os.F_OK):
            problem = "which is not an existing full path"
        elif beneath(real := resolve_links(path)[0], (*self._private, "/proc", "/dev")):
            problem = "but Singular's own files, /proc and /dev stay hidden"
        elif real in ("/", "/home", "/tmp"):
            problem = "which would cover the sandbox's own folders. Name a folder inside it"
        else:
            return path
        raise ConfigurationError(f"SINGULAR_SANDBOX_MOUNTS names {mount}, {problem}.")

    def _mounts(self, bwrap: str, programs: HostMounts, command: Command, access: Access, limits: Limits) -> Mounts:
        paths = programs.paths
        if has_python := bool(access.toolchains or access.network != "none" or access.services or command.model):
            paths += tuple(path for path in own_python() if not beneath(path, paths))
        return Mounts(
            bwrap,
            paths,
            programs.links,
            private=(*self._private, *programs.credentials),
            readable=tuple(str(path.absolute()) for path in access.readable),
            writable=_writable(access),
            hidden=tuple(str(path.absolute()) for path in access.hidden),
            scratch=tuple(str(path.absolute()) for path in access.scratch),
            # A little more than the limit, so that a full folder is over it.
            temp_bytes=(min(limits.memory_mb, limits.disk_mb) + 1) * MIB if has_option(bwrap, "--size") else None,
            has_python=has_python,
        )

    def _cache(self, access: Access, spool: Spool, bwrap: str | None) -> tuple[Layer | None, dict[str, str]]:
        if not access.cache:
            return None, {}
        folder = access.cache.folder.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        layer = None if access.cache.writable else throwaway_layer(folder, spool.throwaway, bwrap)
        return layer, cache_variables(f"{layer.folder}/copy" if layer and not bwrap else str(folder))

    def _network(self, access: Access, indexes: Indexes) -> Network:
        hosts = access.network if isinstance(access.network, tuple) else ("*",) if access.network == "public" else ()
        return Network(
            hosts,
            private=(*self._private_hosts(), *indexes.hosts),
            proxies=self._operator_proxies(),
            ca_file=self._environ.get("SSL_CERT_FILE") or None,
            ca_folder=self._environ.get("SSL_CERT_DIR") or None,
        )

    def _private_hosts(self) -> tuple[str, ...]:
        for entry in self._settings.sandbox_hosts:
            if not is_entry(entry):
                raise ConfigurationError(
                    f"SINGULAR_SANDBOX_HOSTS has {entry}, which is not a host or a range. "
                    "Write entries such as db.internal, *.corp.internal, localhost:4873 or 10.1.0.0/16."
                )
        return self._settings.sandbox_hosts

    def _operator_proxies(self) -> dict[str, str]:
        def setting(kind: str) -> str | None:
            return self._environ.get(f"{kind}_proxy") or self._environ.get(f"{kind.upper()}_PROXY")

        proxies = {scheme: setting(scheme) or setting("all") for scheme in ("http", "https")} | {"no": setting("no")}
        return {kind: value for kind, value in proxies.items() if value}

    def _proxy_variables(self, access: Access, sandboxed: bool) -> dict[str, str]:
        if access.network in ("none", ()):
            return {}
        ours = f"http://127.0.0.1:{PROXY_PORT}"
        proxies = {"http": ours, "https": ours} if sandboxed else self._operator_proxies()
        if not proxies:
            return {}
        proxies["no"] = ",".join(filter(None, (proxies.get("no"), _LOOPBACK, *_local_names(access))))
        variables = {f"{kind}_proxy": value for kind, value in proxies.items()}
        yarn = {f"YARN_{kind.upper()}_PROXY": value for kind, value in proxies.items() if kind != "no"}
        return variables | {name.upper(): value for name, value in variables.items()} | yarn


def _writable(access: Access) -> tuple[str, ...]:
    shared = access.cache.folder.resolve() if access.cache and access.cache.writable else None
    return tuple(str(path.absolute()) for path in (*access.writable, access.home, shared) if path)


def _identity(home: str, access: Access) -> dict[str, str]:
    """Java takes the user's home from here, and not from HOME."""
    home = HOME if re.search(r"[:\n]", home) else home
    return {
        "/etc/passwd": f"singular:x:{UID}:{UID}::{home}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": f"singular:x:{UID}:\nnogroup:x:65534:\n",
        "/etc/hosts": f"127.0.0.1 {' '.join(('localhost', 'sandbox', *_local_names(access)))}\n::1 localhost\n",
        "/etc/nsswitch.conf": "hosts: files\n",
    }


def _local_names(access: Access) -> list[str]:
    """They come from a workflow, and go into files and lists whose syntax they must not touch."""
    return [name for name in access.hosts if re.fullmatch(r"\w[\w.-]{0,252}", name, re.ASCII)]


_OPT_OUT = (
    "To run without a sandbox, set SINGULAR_SANDBOX=none: agents and tests can then read and change "
    "everything that this user can."
)
_INSTALL = "Install it with `sudo apt-get install bubblewrap` or `sudo dnf install bubblewrap`."
_APPARMOR = (
    "On Ubuntu 24.04 and later, AppArmor must let bubblewrap make user namespaces: put "
    "`profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` after `abi <abi/4.0>,` in /etc/apparmor.d/bwrap, "
    "then run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
)
_DOCKER = (
    "In Docker, start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined`."
)
_KERNEL = "Elsewhere, check that `sysctl user.max_user_namespaces` is not 0."


def _not_linux(platform: str) -> str:
    name = "macOS" if platform == "darwin" else platform
    return f"The sandbox needs Linux, and this is {name}. Run Singular in Docker or a Linux virtual machine. {_OPT_OUT}"
