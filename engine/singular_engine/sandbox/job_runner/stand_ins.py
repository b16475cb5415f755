"""Scripts that take the place of the commands with which a workflow sets up its machine, which the sandbox forbids."""

_SUDO = """#!/bin/sh
while [ $# -gt 0 ]; do
  case $1 in
    --) shift; break ;;
    --user|--group|--chdir|--prompt) shift ;;
    --*|-[ugpCDRTU]?*) ;;
    -*[ugpCDRTU]) shift ;;
    -*) ;;
    *) break ;;
  esac
  shift
done
[ $# -eq 0 ] || exec env "$@"
"""

_SKIP = """#!/bin/sh
case " $* " in
  {pattern})
    {drain}echo "Skipped, because the sandbox cannot change the machine: {name} $*" >&2
    exit 0 ;;
esac
IFS=:
for folder in $PATH; do
  if [ -x "$folder/{name}" ] && ! [ "$folder/{name}" -ef "$0" ]; then exec "$folder/{name}" "$@"; fi
done
echo "{name}: command not found" >&2
exit 127
"""

_ALWAYS = (
    *("apt-get", "aptitude", "add-apt-repository", "apt-add-repository", "apt-key", "apt-mark", "snap"),
    *("debconf-set-selections", "dpkg-reconfigure", "systemctl", "service", "modprobe", "swapon", "swapoff"),
    *("locale-gen", "update-locale", "update-ca-certificates", "timedatectl", "usermod", "mandb"),
)
# Other uses of these only read, and go to the real program.
_ONLY_WITH = {
    "apt": "install reinstall update upgrade full-upgrade dist-upgrade remove purge autoremove clean build-dep satisfy",
    "dpkg": "-i --install -r --remove -P --purge --configure --add-architecture",
    "sysctl": "*=* -w -p --system",
    "update-alternatives": "--install --set --auto --config --remove --remove-all",
}
_READS_INPUT = ("apt-key", "debconf-set-selections")  # or the command that pipes into it would fail


def stand_ins() -> dict[str, str]:
    """Each script, by the name of its command."""
    patterns = dict.fromkeys(_ALWAYS, "*")
    patterns |= {name: "|".join(rf"*\ {word}\ *" for word in words.split()) for name, words in _ONLY_WITH.items()}
    return {"sudo": _SUDO} | {
        name: _SKIP.format(name=name, pattern=pattern, drain="cat >/dev/null; " if name in _READS_INPUT else "")
        for name, pattern in patterns.items()
    }
