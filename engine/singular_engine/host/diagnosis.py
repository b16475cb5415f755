"""What to tell an operator whose sandbox will not start."""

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


def not_linux(platform: str) -> str:
    name = "macOS" if platform == "darwin" else platform
    return f"The sandbox needs Linux, and this is {name}. Run Singular in Docker or a Linux virtual machine. {_OPT_OUT}"


def not_installed() -> str:
    return f"The sandbox needs bubblewrap, and `bwrap` is not on PATH. {_INSTALL} {_OPT_OUT}"


def will_not_start(cause: str) -> str:
    return "\n".join((cause, _APPARMOR, _DOCKER, _KERNEL, _OPT_OUT))
