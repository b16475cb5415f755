"""The branch holds what the maker meant, and the receipt lists the rest."""

from tests.support.local import SHELL_PROJECT
from tests.support.runner import turn

LEFTOVERS = ["nohup.out", "venv/bin/python", "venv/pyvenv.cfg", "x.orig", ".claude/settings.local.json"]
FIXTURES = ["tests/fx/coverage.xml", "tests/fx/node_modules/a/j.js"]


def largest_stored_object(local):
    [repository] = local.home.glob("work/*/runs/*/*/repo.git")
    sizes = local.git("cat-file", "--batch-all-objects", "--batch-check=%(objectsize)", cwd=repository)
    return max(map(int, sizes.split()))


def test_leftovers_and_old_line_endings_stay_out_and_fixtures_go_in(local):
    local.commit({**SHELL_PROJECT, "dos.txt": "a\r\n", ".github/workflows/notes.txt": "b\r\n"})
    local.write({".gitattributes": "* text eol=lf\n"})
    local.git("add", ".gitattributes")
    local.git("commit", "--message", "Ask for LF")
    local.configure(gateCommand="touch dos.txt; sh check.sh")
    files = "".join(f"mkdir -p $(dirname {path}); echo x > {path}\n" for path in (*LEFTOVERS, *FIXTURES))
    local.script(maker=[turn(f"{files}touch dos.txt .github/workflows/*; echo 42 > answer")])

    run = local.run()

    assert (run.outcome, run["turnCount"]) == (("succeeded", None), 1)
    assert local.git("diff", "--name-only", "main", run["branch"]).split() == ["answer", *FIXTURES]
    assert run["receipt"]["leftOut"] == [".claude/settings.local.json", "nohup.out", "venv/", "x.orig"]
    assert "nohup.out" in local.call("show", run["id"]).stdout.partition("Left out")[2]
    assert "dos.txt" not in str(run["receipt"]["notVerified"])


def test_files_that_cannot_be_committed_go_back_to_the_maker_and_are_never_stored(local):
    local.commit({**SHELL_PROJECT, ".gitattributes": "*.psd filter=lfs\n"})
    turns = (
        "echo 42 > answer; echo secret > locked; mkdir shut; touch shut/a; chmod 000 locked shut",
        "chmod 700 shut; rm -rf locked shut; truncate -s 200M big; echo art > logo.psd",
        "rm big logo.psd",
    )
    local.script(maker=list(map(turn, turns)))

    run = local.run()

    _, second, third = local.prompts(run)
    assert "locked: cannot be read" in second and "shut/: cannot be read" in second
    assert "big: 200.0 MiB" in third and "logo.psd: belongs in Git LFS" in third
    assert (run.outcome, run.gates("change")) == (("succeeded", None), ["passed"])
    assert local.git("diff", "--name-only", "main", run["branch"]) == "answer"
    assert largest_stored_object(local) < 10_000


def test_a_file_in_a_folder_that_the_install_made_is_listed_as_left_out(local):
    local.commit({**SHELL_PROJECT, "src/a": ""})
    local.configure(prewarm="mkdir -p src/gen/old node_modules out; touch src/gen/old/a node_modules/a stamp")
    new = "mkdir src/gen/new src/gen/__pycache__; touch src/gen/old/mine src/gen/new/a node_modules/b src/b"
    local.script(
        maker=[turn(f"echo 42 > answer; {new}; rm stamp; mkdir stamp; touch stamp/a; cd out; touch $(seq 300)")]
    )

    run = local.run()

    assert local.git("diff", "--name-only", "main", run["branch"]).split() == ["answer", "src/b"]
    assert run["receipt"]["leftOut"] == ["out/", "src/gen/new/", "src/gen/old/mine", "stamp/a"]


def test_a_build_beside_the_tree_is_neither_published_nor_listed(local):
    local.env["SINGULAR_SANDBOX"] = "none"
    local.commit(SHELL_PROJECT)
    local.configure(prewarm="mkdir -p ../build; touch ../build/a")
    local.script(maker=[turn("echo 42 > answer; touch ../build/b")])

    run = local.run()

    assert (run.outcome, run["receipt"]["leftOut"]) == (("succeeded", None), [])
    assert local.git("diff", "--name-only", "main", run["branch"]) == "answer"


def test_20000_new_files_go_back_to_the_maker(local):
    local.commit(SHELL_PROJECT)
    many = "echo 42 > answer; mkdir dump; cd dump; seq 20000 | xargs touch"
    local.script(maker=[turn(many), turn("rm -r dump")])

    run = local.run()

    assert "20,001 files are changed, and the limit is 5,000" in local.prompts(run)[1]
    assert "dump/: 20,000 files" in local.prompts(run)[1]
    assert largest_stored_object(local) < 10_000  # the tree of that folder would be larger
    assert local.git("diff", "--name-only", "main", run["branch"]) == "answer"
