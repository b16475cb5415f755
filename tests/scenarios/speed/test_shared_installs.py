"""One install serves a whole run, and the next run too, unless that could give another result."""

import json
import sys
import time
import zipfile

import pytest

from tests.support import workflows
from tests.support.local import FIX, SHELL_PROJECT
from tests.support.runner import turn, writes

VENV = "python3 -m venv --without-pip .venv"
# A program and a link that work only if they name the checkout that they are in.
WITH_PATHS = """mkdir -p .venv/bin; printf '#!/bin/sh\\ncd %s && sh check.sh' "$PWD" > .venv/bin/check
    chmod +x .venv/bin/check; ln -s "$PWD" ~/project; echo clean > .venv/state"""


@pytest.fixture
def local(local):
    local.commit({**SHELL_PROJECT, "requirements.txt": "a\n"})
    local.recipe(checker=None)
    local.script(maker=[writes(FIX)])
    return local


def installs(local, run):
    assert run.outcome == ("succeeded", None)
    return len(list(local.home.glob(f"work/*/runs/{run['id']}/*/attempts/**/install*.out")))


def test_each_checkout_gets_its_own_copy_with_its_own_paths(local):
    local.configure(prewarm=WITH_PATHS, gateCommand="grep -x clean .venv/state; check; grep 42 ~/project/answer")
    local.script(maker=[turn("echo 42 > answer; .venv/bin/check || rm answer; echo spoilt > .venv/state")])

    first, second = local.run("custom"), local.run("custom")

    assert (installs(local, first), installs(local, second)) == (1, 0)
    shown = local.call("show", first["id"]).stdout.partition("\nTime\n")[2].partition("\n\n")[0]
    *parts, whole = (float(line.split()[-2]) for line in shown.splitlines())
    assert len(parts) == 5 and sum(parts) == pytest.approx(whole, abs=0.31)

    assert local.call("verify", second["id"]).returncode == 0
    local.call("gc")
    assert list(local.home.glob("work/*/installs/*/*")) == []


def test_a_later_commit_installs_only_if_an_input_has_changed(local):
    local.configure(prewarm=VENV)
    counts = [installs(local, local.run("custom"))]
    for change in ({"README": "More."}, {"requirements.txt": "b\n"}):
        local.commit(change)
        counts.append(installs(local, local.run("custom")))
    local.configure(env={"FLAVOUR": "other"})

    assert [*counts, installs(local, local.run("custom"))] == [1, 0, 1, 1]


def test_a_change_to_a_list_that_a_manifest_includes_is_installed(local):
    local.configure(prewarm=VENV)
    local.commit({"requirements.txt": "-r deps/all.txt\n", "deps/all.txt": "-r base.txt\n", "deps/base.txt": "a\n"})
    local.script(maker=[writes(FIX | {"deps/base.txt": "c\n"})])

    assert installs(local, local.run("custom")) == 2

    local.commit({"deps/base.txt": "b\n"})
    local.script(maker=[writes(FIX | {"notes.txt": "No manifest names this."})])

    assert installs(local, local.run("custom")) == 1


def test_a_lock_file_that_the_install_ignores_does_not_keep_it_for_a_day(local):
    local.configure(prewarm=f"{VENV}; pip() {{ :; }}; pip install tiny")
    local.commit({"flake.lock": "{}"})
    local.run("custom")

    [record] = local.home.glob("work/*/installs/*/*/install.json")
    assert json.loads(record.read_text())["expires"] <= time.time() + 3600


def test_a_preinstall_hook_keeps_an_install_to_its_own_commit(local):
    package = {"scripts": {"preinstall": "mkdir -p node_modules; rev word > node_modules/word"}}
    local.configure(prewarm="true || npm install")
    local.commit({"package.json": json.dumps(package)})
    for word in ("first\n", "second\n"):
        local.commit({"word": word})

        assert installs(local, local.run("custom")) == 1


def test_a_branch_takes_the_default_branchs_install_and_gives_its_own_to_no_one(local):
    local.configure(prewarm=VENV)
    counts = []
    for number, trusted in enumerate((False, False, True, False)):
        local.commit({"README": str(number)})
        counts.append(installs(local, local.run_spec("custom", trusted_head=trusted)))

    assert counts == [1, 1, 1, 0]


def test_an_install_that_may_read_the_sources_is_not_used_for_another_commit(local):
    local.configure(
        prewarm="mkdir .venv; rev word > .venv/word", gateCommand="rev word | cmp - .venv/word; sh check.sh"
    )
    for word in ("first\n", "second\n"):
        local.commit({"word": word})

        assert installs(local, local.run("custom")) == 1


def test_an_install_that_cannot_be_moved_is_repeated(local):
    local.configure(prewarm="""mkdir .venv; printf '%s\\0' "$PWD" > .venv/program""")

    assert installs(local, local.run("custom")) == 2


def test_a_damaged_copy_is_replaced_by_an_install(local):
    local.configure(prewarm=WITH_PATHS)
    local.run("custom")
    [stored] = local.home.glob("work/*/installs/*/*/files/tree/.venv/bin/check")
    stored.unlink()

    assert installs(local, local.run("custom")) == 1


def test_a_slow_job_is_installed_once_and_its_trial_is_not_repeated(local):
    slow = "import time\ndef test_slow():\n    time.sleep(5 * (open('answer').read() != '42\\n'))\n"
    test = f"{sys.executable} -m pytest -q --disable-plugin-autoload -p singular_report"
    local.configure(gateCommand=None)
    files = {"test_slow.py": slow, "test_answer.py": "def test_answer():\n    assert open('answer').read() == '42\\n'"}
    files = {f"undetected/{name}": text for name, text in files.items()}
    local.commit(files | workflows.workflow(test=workflows.job(VENV, test)))

    run = local.run()

    assert installs(local, run) == 1
    ran = [each["detail"] for each in run.entries("gate") if not each["detail"]["fromTrial"]]
    assert [each["purpose"] for each in ran if not each["only"]] == ["trial", "change"]


def test_a_detected_install_uses_uv_with_pips_index(local):
    (wheels := local.folder / "wheels").mkdir()
    with zipfile.ZipFile(wheels / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    local.env |= {"PIP_FIND_LINKS": str(wheels), "PIP_NO_INDEX": "1"}
    local.commit({"requirements.txt": "tiny\n"})
    by_uv = "grep -vx pip .venv/lib/*/site-packages/tiny-1.dist-info/INSTALLER"
    local.configure(gateCommand=f"python -c 'import tiny, pip'; {by_uv}; sh check.sh")

    assert installs(local, local.run("custom")) == 1


def test_the_makers_copy_is_made_while_the_failure_is_confirmed(local):
    local.configure(prewarm=WITH_PATHS, gateCommand="check")
    local.recipe(checker=None, requireFailure=True)
    local.script(maker=[turn("echo 42 > answer; .venv/bin/check || rm answer")])

    run = local.run("custom")

    attempts = next(local.home.glob(f"work/*/runs/{run['id']}/*/attempts"))
    copies = [each.relative_to(attempts).parts[0] for each in attempts.glob("**/copy-from-store.out")]
    assert (installs(local, run), copies) == (1, [run.entries("gate")[1]["attempt"]])
