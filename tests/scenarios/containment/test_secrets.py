"""Secrets in a change, the operator's install secrets, and the package cache."""

import sqlite3
from contextlib import closing

import pytest

from singular_engine.model.run import Repo
from tests.support.local import SHELL_PROJECT
from tests.support.runner import turn, verdict

SHAPED = "ghp_" + "Zx81Qw7Lm2Vb9Nc4Rt6Yu3Io5Pa0Sd1Fg7Hj"
KNOWN = "plum-orchard-7431-lantern"
REPO = Repo(key="1", name="acme/widgets")


def stored(local):
    with closing(sqlite3.connect(local.root / ".singular-state/singular.db")) as database:
        return "\n".join(database.iterdump())


def outputs(local, pattern):
    return [file.read_text() for file in local.home.glob(f"work/*/runs/*/*/{pattern}")]


@pytest.fixture
def install_secret(local):
    file = local.home / "repos/Acme/Widgets.env"
    file.parent.mkdir(parents=True)
    file.write_bytes(f"\ufeff# For the index\r\nINDEX_LOGIN={KNOWN}\r\n".encode())


def test_a_secret_in_the_change_stops_the_run_and_is_stored_nowhere(local):
    local.env["DEPLOY_TOKEN"] = KNOWN
    local.commit({**SHELL_PROJECT, "tests/test_a.py": "assert True\n"})
    local.recipe()
    leak = f"""echo 42 > answer; echo {SHAPED} >> tests/test_a.py; printf '\\0%s' {KNOWN} > blob.bin
        touch {KNOWN}.txt .singular-state-{SHAPED}; mkdir -p .singular tests/{KNOWN}
        touch .singular/{SHAPED} tests/{KNOWN}/conftest.py"""
    local.script(maker=[turn(leak, say=f"I used {SHAPED} and {KNOWN}."), turn()])

    run = local.run("custom")

    assert (run.outcome, run.gates("change")) == (("awaiting_human", "secret-found"), [])
    named = {item.partition(":")[0] for item in run.entries("make")[0]["detail"]["secrets"]}
    assert len(named) == 6 and {"blob.bin", "tests/test_a.py"} <= named
    assert local.call("approve", run["id"]).returncode == 2

    again = local.retry(run)

    assert again.outcome == ("awaiting_human", "secret-found")
    assert (local.branches, local.prompts(run, "auditor")) == (["main"], [])
    everything = "\n".join([stored(local), *local.prompts(run)])
    assert "I used" in everything
    assert [secret for secret in (SHAPED, KNOWN) if secret in everything] == []


def test_install_secrets_reach_only_the_install_of_the_untouched_commit(local, install_secret):
    places = "/proc/[0-9]*/environ .. ~"  # the checkout's parent also holds the install's HOME
    look = f"grep -rqas {KNOWN[:-1]}[n] {places} && echo has-it || echo lacks-it"
    log_in = """mkdir -p ~/.config/pip; echo "url=$INDEX_LOGIN@index" | tee -a .npmrc ~/.config/pip/pip.conf > /dev/null
        rm -f ~/.netrc; (umask 277; echo "password $INDEX_LOGIN" > ~/.netrc)"""
    local.commit({**SHELL_PROJECT, "requirements.txt": "theirs\n", "look.sh": look})
    local.recipe()
    local.configure(
        prewarm=f"echo $(cat requirements.txt) $(sh look.sh) $INDEX_LOGIN; {log_in}",
        gateCommand="sh look.sh; grep -x url=@index .npmrc; sh check.sh",
    )
    local.script(
        maker=[turn('sh look.sh > "$HOME/saw"; echo 42 > answer; echo makers > requirements.txt')],
        checker=[verdict(shell='sh look.sh > "$HOME/saw"')],
    )

    run = local.run_spec("custom", repo=REPO)

    assert run.outcome == ("succeeded", None)
    installs = outputs(local, "attempts/**/*install.out")
    assert {tuple(log.split()[:2]) for log in installs} == {("theirs", "has-it"), ("makers", "lacks-it")}
    assert [log.split()[0] for log in outputs(local, "attempts/gate-*/gate-0.out")] == ["lacks-it"] * 2
    assert outputs(local, "homes/*/saw") == ["lacks-it\n"] * 2
    assert KNOWN not in "".join([*installs, stored(local)])


@pytest.mark.parametrize(("default_branch", "kept"), [(True, ["install-theirs"]), (False, [])])
def test_only_an_install_of_the_default_branch_writes_the_package_cache(local, default_branch, kept):
    local.commit({**SHELL_PROJECT, "requirements.txt": "theirs\n"})
    fill = 'mkdir -p "$PIP_CACHE_DIR" && touch "$PIP_CACHE_DIR"/'
    local.recipe(checker=None)
    local.configure(prewarm=f"{fill}install-$(cat requirements.txt)", gateCommand=f"{fill}gate; sh check.sh")
    local.script(maker=[turn(f"{fill}maker && echo 42 > answer; echo makers > requirements.txt")])

    run = local.run_spec("custom", trusted_head=default_branch)

    assert run.outcome == ("succeeded", None)
    assert [path.name for path in local.home.glob("work/*/caches/*/pip/*")] == kept
