"""Each installation is a small likeness of the real one's layout, with a stand-in secret where that keeps its own."""

import pytest

SECRET = "stand-in-secret"


def reads(path):
    return f'#!/bin/sh\ncat "{path}"\n'


def pyenv(machine):
    machine.write(".pyenv/shims/tool", '#!/bin/sh\nexec "$PYENV_ROOT/versions/$(cat "$PYENV_ROOT/version")/bin/tool"')
    machine.write(".pyenv/version", "3.12")
    machine.write(".pyenv/versions/3.12/bin/tool", "#!/bin/sh\necho works")
    machine.write(".pyenv/versions/3.12/pip.conf", SECRET)
    machine.put_on_path(".pyenv/shims")


def uv(machine):
    python = machine.write(".local/share/uv/python/cpython-3.13/bin/python", "#!/bin/sh\necho works")
    machine.write(".local/share/uv/tools/tool/pyvenv.cfg", f"home = {python.parent}\r\n")
    tool = machine.write(".local/share/uv/tools/tool/bin/tool", f"#!/bin/sh\nexec {python}")
    machine.write(".local/share/uv/credentials/credentials.toml", SECRET)
    (machine.home / ".local/bin").mkdir()
    (machine.home / ".local/bin/tool").symlink_to(tool)
    machine.put_on_path(".local/bin")


def nvm(machine):
    node = machine.home / ".nvm/versions/node/v22"
    machine.write(
        node / "lib/node_modules/tool/cli.js", reads(machine.write(node / "lib/node_modules/tool/a", "works"))
    )
    machine.write(node / "etc/npmrc", SECRET)
    (node / "bin").mkdir()
    (node / "bin/tool").symlink_to("../lib/node_modules/tool/cli.js")
    machine.put_on_path(node / "bin")


def rustup(machine):
    machine.write(".cargo/bin/rustup", reads("$RUSTUP_HOME/toolchains/stable/a"))
    machine.write(".rustup/toolchains/stable/a", "works")
    machine.write(".cargo/credentials.toml", SECRET)
    (machine.home / ".cargo/bin/tool").symlink_to("rustup")
    machine.put_on_path(".cargo/bin")


def go(machine):
    machine.write("sdk/go/pkg/tool/compile", "")
    machine.write("sdk/go/bin/tool", reads(machine.write("sdk/go/src/fmt/print.go", "works")))
    machine.write(".netrc", SECRET)
    machine.put_on_path("sdk/go/bin")


def conda(machine):
    machine.write("miniconda3/conda-meta/history", "")
    machine.write("miniconda3/condabin/tool", reads(machine.write("miniconda3/envs/a/b", "works")))
    machine.write("miniconda3/.condarc", SECRET)
    machine.put_on_path("miniconda3/condabin")


def a_projects_bin(machine):
    machine.write("project/bin/tool", reads(machine.write("project/lib/a", "works")))
    machine.write("project/.env", SECRET)
    machine.put_on_path("project/bin")


def home_on_path(machine):
    machine.write("bin/tool", "#!/bin/sh\necho works")
    machine.write("share/note", SECRET)
    machine.put_on_path("bin", "", "absent")


@pytest.mark.parametrize("install", [pyenv, uv, nvm, rustup, go, conda, a_projects_bin, home_on_path])
def test_what_is_on_path_runs_and_its_credentials_stay_outside(machine, install):
    install(machine)

    tool, search = machine.run_all("tool", f"grep -rh {SECRET} '{machine.home}'", toolchains=True)

    assert (tool.text, search.text) == ("works", "")


def test_without_toolchains_only_the_system_is_there(machine):
    go(machine)

    assert machine.run(f"{machine.home}/sdk/go/bin/tool").ended.exit_code == 127


def test_the_operator_adds_mounts_and_variables(machine):
    machine.write("data/a", "mounted")
    machine.environ |= {"WANTED": "passed", "OTHER": "leaked"}
    machine.settings |= {"sandbox_mounts": ("~/data",), "sandbox_env": ("WANTED", "UNSET")}

    text = machine.says(f'cd {machine.home}/data; touch b 2>&-; echo * "$(cat a)" $WANTED $OTHER', toolchains=True)

    assert text == "a mounted passed"


@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")], ids=["clean", "Windows"]
)
def test_index_settings_come_in_without_their_credentials(machine, save):
    url = f"https://me:{SECRET}@index.example"
    machine.write(".config/pip/pip.conf", save(f"[global]\nIndex_URL = {url}/pip\nproxy = {url}\n"))
    machine.write(".npmrc", save(f"registry = {url}/npm\n//index.example/:_authToken={SECRET}\n"))
    machine.write(".config/uv/uv.toml", save(f'[[index]]\nurl = "{url}/uv"\n'))
    machine.write(".cargo/config.toml", save(f'[registries.a]\nindex = "{url}/cargo"\ntoken = "{SECRET}"\n'))
    machine.write(".config/go/env", save(f"GOPROXY={url}/go\n"))
    files = '"$PIP_CONFIG_FILE" "$npm_config_globalconfig" "$XDG_CONFIG_DIRS/uv/uv.toml" /.cargo/config.toml'

    text = machine.says(f"cat {files}; env", toolchains=True)

    assert SECRET not in text
    assert "[redacted]" not in text
    assert "index-url = https://index.example/pip\n" in text
    assert [name for name in ("npm", "uv", "cargo", "go") if f"https://index.example/{name}" not in text] == []


def test_the_registry_that_is_set_beside_node_is_used(machine):
    nvm(machine)
    machine.write(".nvm/versions/node/v22/etc/npmrc", "registry=https://index.example/npm")

    assert "registry=https://index.example/npm" in machine.says('cat "$npm_config_globalconfig"', toolchains=True)


def test_a_program_installed_later_needs_no_restart(machine):
    (machine.home / "bin").mkdir()
    machine.put_on_path("bin")
    machine.sandbox = machine.new_sandbox()
    assert not machine.run("tool", toolchains=True).ended.ok

    (machine.home / "bin/tool").symlink_to(machine.write("new/bin/tool", "#!/bin/sh\necho works"))

    assert machine.says("tool", toolchains=True) == "works"


def test_programs_are_never_looked_for_in_the_current_folder(machine, monkeypatch):
    monkeypatch.chdir(machine.write("repository/bash", "#!/bin/sh").parent)
    machine.environ["PATH"] = ".::/bin"

    assert machine.new_sandbox().which("bash") == machine.new_sandbox().bash == "/bin/bash"
